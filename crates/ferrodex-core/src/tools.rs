//! Converts between the tools that a client declares and the plain functions that every provider accepts.
//!
//! A client's tool may have a namespace, or take free text in place of JSON. `map` gives each tool a flat name and
//! finds the tool for a call, `function` describes a tool to the model, and `arguments` converts a call's arguments.

pub(crate) mod arguments;
mod function;
mod map;

pub(crate) use map::{SearchOffer, ToolMap};
