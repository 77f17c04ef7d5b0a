//! The writer's own copy of what resolved samples refer to, since it runs on another thread than the resolver.

use crate::buffers::grown;
use crate::record::{EventId, Task};
use crate::resolve::{FrameId, StackTable, TableSize};

/// An event whose samples are written.
#[derive(Debug, Clone)]
pub(crate) struct SampledEvent {
    pub id: EventId,
    pub name: String,
    /// The names of its measures in a flame graph: its own, and then those of the events that are read with it.
    pub measures: Vec<String>,
    pub has_period: bool,
}

#[derive(Debug, Default)]
pub(super) struct Tables {
    pub stacks: StackTable,
    /// By thread id.
    pub threads: Vec<Task>,
    /// By function id. Demangling is slow, and one function has many frames.
    labels: Vec<Option<Box<str>>>,
}

impl Tables {
    /// Passes what a frame is called to `take`.
    pub fn with_label<T>(&mut self, frame: FrameId, take: impl FnOnce(&str) -> T) -> T {
        let Some(function) = self.stacks.frame(frame).function else { return take(&self.stacks.label(frame)) };
        take(grown(&mut self.labels, function.0).get_or_insert_with(|| self.stacks.label(frame).into()))
    }

    pub fn truncate(&mut self, size: TableSize) {
        self.stacks.truncate(size);
        self.labels.truncate(size.functions);
    }
}
