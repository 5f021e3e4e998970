//! Counts what ferrodex drops from a request or changes in it, for the request log.

use serde::{Deserialize, Serialize};

// The descriptions that more than one module uses.
pub const REASONING_LEFT_OUT: &str = "reasoning left out";
pub(crate) const CALL_WITHOUT_OUTPUT: &str = "call with no output answered by a note";
pub(crate) const OUTPUT_WITHOUT_CALL: &str = "output with no call given a stand-in call";
pub(crate) const UNKNOWN_ITEM: &str = "item of another kind sent as a note";

/// One way in which the upstream did not get the request as the client sent it. This is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    /// A short fixed description, such as `message part sent as text`.
    pub what: String,
    /// How many times it happened in the request.
    pub count: usize,
}

/// The losses of one send, in the order in which each first happened.
#[derive(Debug, Clone, Default)]
pub struct Losses(Vec<Loss>);

impl Losses {
    /// Counts one more loss with this description.
    pub fn add(&mut self, description: &str) {
        match self.0.iter_mut().find(|loss| loss.what == description) {
            Some(loss) => loss.count += 1,
            None => self.0.push(Loss { what: description.to_owned(), count: 1 }),
        }
    }

    pub fn into_vec(self) -> Vec<Loss> {
        self.0
    }
}
