//! Inputs that are text, and the message for those that are nothing we read.

use super::bytes::Stream;
use super::feed::Feed;
use crate::{Error, Result};

/// Reads whatever is not a binary recording. `head` repeats the first bytes of `stream`.
pub(super) fn read(_head: &[u8], _stream: Stream, _feed: &mut Feed<'_>) -> Result<()> {
    Err(Error::Unusable("it is not a recording".into()))
}
