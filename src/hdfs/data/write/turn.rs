//! A writer's turn at one of the bounded number of pipelines.

use std::time::Duration;

use tokio::time::Instant;

use crate::hdfs::Result;
use crate::hdfs::data::nodes::{DataNodes, Slot};

const SHORTEST_TURN: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

/// The limits apply only while other writers wait. They grow with the time that the pipeline
/// took to set up, so that a loaded cluster does not spend itself on changing turns.
pub struct Turn {
    _slot: Slot,
    since: Instant,
    setup: Option<Duration>,
}

impl Turn {
    pub async fn take(nodes: &DataNodes) -> Result<Turn> {
        Ok(Turn {
            _slot: nodes.in_turn(nodes.pipelines.take()).await?,
            since: Instant::now(),
            setup: None,
        })
    }

    pub fn note_connected(&mut self) {
        self.setup.get_or_insert_with(|| self.since.elapsed());
    }

    /// How long the writer may send nothing and keep its pipeline.
    pub fn longest_pause(&self) -> Duration {
        SHORTEST_PAUSE.max(self.setup.unwrap_or_default())
    }

    /// Whether even a busy writer should make way.
    pub fn is_over(&self) -> bool {
        self.since.elapsed() >= SHORTEST_TURN.max(self.setup.unwrap_or_default() * 8)
    }
}
