//! Lends a file's owner the permission that POSIX does not ask for and HDFS does.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Filesystem, Moment, NodeId, Result};
use crate::hdfs::{Client, ErrorKind};

const READ_WRITE: u16 = 0o600;

/// Stays with its node, as an answer that shows a lent mode may arrive long after the loan.
#[derive(Default)]
pub struct Loans {
    /// Held by whoever changes the mode, so that the end of a loan undoes no other change.
    pub turn: tokio::sync::Mutex<()>,
    /// The true mode during the last loan, and when that ended.
    last: Mutex<Option<(u16, Option<Moment>)>>,
}

pub struct Loan<'a>(&'a Loans);

impl Loans {
    /// Until the result is dropped, HDFS may have more permissions than `mode`.
    pub fn lend(&self, mode: u16) -> Loan<'_> {
        *self.last.lock() = Some((mode, None));
        Loan(self)
    }

    /// The mode to show in place of one that HDFS was asked for at `asked`, if that was lent.
    pub fn true_mode(&self, asked: Moment) -> Option<u16> {
        let (mode, returned) = (*self.last.lock())?;
        returned.is_none_or(|at| asked < at).then_some(mode)
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        if let Some((_, returned)) = &mut *self.0.last.lock() {
            *returned = Some(Moment::now());
        }
    }
}

impl Filesystem {
    pub(super) fn loans(&self, id: NodeId) -> Result<Arc<Loans>> {
        let mut tree = self.tree.lock();
        Ok(tree.get_mut(id)?.loans.get_or_insert_default().clone())
    }

    /// Runs what POSIX allows an owner or an open descriptor whatever the mode, and HDFS only
    /// with permission. If that is refused, the owner's permission is lent for a moment.
    pub(super) async fn as_owner<T, F: Future<Output = Result<T>>>(
        &self,
        client: &Client,
        id: NodeId,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let refusal = match attempt().await {
            Err(error) if error.is(ErrorKind::AccessDenied) => error,
            outcome => return outcome,
        };
        let loans = self.loans(id)?;
        let _turn = loans.turn.lock().await;
        let status = client.stat(&self.address(id)?).await?;
        if *status.owner != *client.user() || status.mode & READ_WRITE == READ_WRITE {
            return Err(refusal);
        }
        let _loan = loans.lend(status.mode);
        let set_mode = |mode| {
            let call = move |address: String| async move { client.set_mode(&address, mode).await };
            self.change_metadata(id, call, |node| node.status.mode = status.mode)
        };
        set_mode(status.mode | READ_WRITE).await?;
        let outcome = attempt().await;
        set_mode(status.mode).await?;
        outcome
    }
}
