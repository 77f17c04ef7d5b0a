#[allow(unused_imports)]
use super::Tasks as _;
pub(crate) use crate::select::{Life, Tasks, ThreadId};
