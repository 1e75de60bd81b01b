//! Follows the NameNode's edit log, for the mount, `watch` and `mirror`.

mod pace;
mod position;
mod selection;

use std::time::Instant;

use crate::hdfs::{self, Client, EditBatch, Edits, Error, ErrorKind};
use pace::{Pacer, Reply};
pub use position::Position;
pub use selection::{BadGlob, Globs, Selection};

/// What one call to the NameNode brought.
pub struct Update {
    /// Edits were lost before these: the log was purged, or is no longer the same log.
    pub gap: bool,
    pub batches: Vec<EditBatch>,
    /// Taken just before the call.
    pub asked_at: Instant,
    /// Everything that was durable at `asked_at` has now been delivered.
    pub caught_up: bool,
    /// The feed has long failed to keep up within its share of the NameNode.
    pub overloaded: bool,
}

/// A cursor in the edit log, moved by calls that are paced by what they cost the NameNode.
pub struct EditFeed {
    client: Client,
    position: Position,
    /// False after any time out of touch, in which the NameNode may have been formatted.
    same_log: bool,
    pacer: Pacer,
}

impl EditFeed {
    /// Starts after the newest transaction. Fails with `AccessDenied` or `Unsupported` where
    /// the log may not be read.
    pub async fn from_now(client: Client) -> hdfs::Result<Self> {
        let txid = client.current_txid().await?;
        // A Router answers the first call, and refuses only this one.
        client.edits_from(txid.saturating_add(1)).await?;
        Ok(Self::after(client, txid))
    }

    /// Starts with the transaction that follows `txid`.
    pub fn after(client: Client, txid: i64) -> Self {
        Self::resume(client, Position::after(txid))
    }

    /// Goes on from a position that an earlier run stored.
    pub fn resume(client: Client, position: Position) -> Self {
        Self {
            client,
            position,
            same_log: false,
            pacer: Pacer::new(Instant::now()),
        }
    }

    /// The last transaction delivered.
    pub fn cursor(&self) -> i64 {
        self.position.txid
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// Waits for its turn, then asks once. The cursor moves only when an update is returned, so
    /// the future may be dropped, and the call repeated after an error.
    pub async fn next(&mut self) -> hdfs::Result<Update> {
        tokio::time::sleep_until(self.pacer.next_call().into()).await;
        let update = self.ask().await;
        if update.is_err() {
            self.same_log = false;
            self.pacer.failed(Instant::now());
        }
        update
    }

    async fn ask(&mut self) -> hdfs::Result<Update> {
        if !self.same_log && self.landmark_changed().await? {
            return self.start_over().await;
        }
        self.same_log = true;
        let asked_at = Instant::now();
        let edits = self.paced_call(self.cursor().saturating_add(1)).await?;
        // The cursor may be ahead of what is durable for a moment, but never of what is written.
        let ahead = (1..self.cursor()).contains(&edits.sync_txid);
        if ahead && self.client.current_txid().await? < self.cursor() {
            return self.start_over().await;
        }
        let gap = self.position.advance(&edits);
        Ok(Update {
            gap,
            caught_up: edits.sync_txid > 0 && self.cursor() >= edits.sync_txid,
            batches: edits.batches,
            asked_at,
            overloaded: self.pacer.overloaded(),
        })
    }

    async fn paced_call(&mut self, txid: i64) -> hdfs::Result<Edits> {
        let started = Instant::now();
        let edits = self.client.edits_from(txid).await?;
        let reply = match u64::try_from(edits.sync_txid.saturating_sub(edits.last_txid)) {
            _ if edits.last_txid < txid => Reply::Empty,
            backlog => Reply::News {
                backlog: backlog.unwrap_or(0),
            },
        };
        self.pacer.answered(started, Instant::now(), reply);
        Ok(edits)
    }

    async fn landmark_changed(&mut self) -> hdfs::Result<bool> {
        let Some(landmark) = self.position.landmark else {
            return Ok(false);
        };
        Ok(landmark.contradicts(&self.paced_call(landmark.txid).await?))
    }

    /// Moves to the end of a log that is not the one the cursor came from.
    async fn start_over(&mut self) -> hdfs::Result<Update> {
        let asked_at = Instant::now();
        self.position = Position::after(self.client.current_txid().await?);
        Ok(Update {
            gap: true,
            batches: Vec::new(),
            asked_at,
            caught_up: true,
            overloaded: false,
        })
    }
}

/// Whether an error means that this user, or this server, will never give the log.
pub fn is_refusal(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::AccessDenied | ErrorKind::NotOwner | ErrorKind::Unsupported
    )
}
