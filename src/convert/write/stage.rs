//! A stage of the pipeline: a thread that works through batches while the next one is filled.

use std::io;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::JoinHandle;

const BATCHES_IN_FLIGHT: usize = 4;

pub(super) struct Stage<Batch, State> {
    /// `None` once the thread has been told to stop.
    worker: Option<(SyncSender<Batch>, JoinHandle<io::Result<State>>)>,
    spares: Receiver<Batch>,
}

impl<Batch: Default + Send + 'static, State: Send + 'static> Stage<Batch, State> {
    /// `work` must leave each batch empty, to be filled again.
    pub fn new(mut state: State, work: fn(&mut State, &mut Batch) -> io::Result<()>) -> io::Result<Self> {
        let (full, to_do) = mpsc::sync_channel(BATCHES_IN_FLIGHT);
        let (done, spares) = mpsc::channel();
        let thread = std::thread::Builder::new().spawn(move || {
            for mut batch in to_do {
                work(&mut state, &mut batch)?;
                // Nobody needs a spare after the last batch.
                let _ = done.send(batch);
            }
            Ok(state)
        });
        let thread = thread.map_err(|cause| io::Error::other(format!("cannot start a thread: {cause}")))?;
        Ok(Stage { worker: Some((full, thread)), spares })
    }
}

impl<Batch: Default, State> Stage<Batch, State> {
    /// Exchanges a full batch for an empty one.
    pub fn send(&mut self, batch: &mut Batch) -> io::Result<()> {
        let full = std::mem::replace(batch, self.spares.try_recv().unwrap_or_default());
        match &self.worker {
            Some((sender, _)) if sender.send(full).is_ok() => Ok(()),
            _ => self.stop().map(drop),
        }
    }
}

impl<Batch, State> Stage<Batch, State> {
    /// Waits for the thread, which has its state or the error that stopped it.
    pub fn stop(&mut self) -> io::Result<State> {
        let (sender, thread) = self.worker.take().ok_or_else(|| io::Error::other("an earlier write failed"))?;
        drop(sender);
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// An output must be dropped before the process ends, so that it can remove its temporary file.
impl<Batch, State> Drop for Stage<Batch, State> {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
