//! Converts between the tools that a client declares and the plain functions that every provider accepts.

pub(crate) mod arguments;
mod map;

pub(crate) use map::ToolMap;
