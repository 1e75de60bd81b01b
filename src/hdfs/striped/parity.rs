//! The parity of the stripe that is being written. It is summed up as the data passes, so no data is kept for it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::Policy;
use super::policy::Place;
use crate::hdfs::Result;
use crate::hdfs::data::nodes::{Slot, Slots};
use crate::hdfs::data::write::file::OpenFile;
use crate::memory::Buffer;

/// Data stays in the processor's first cache while it is added to each parity cell.
const SLICE: usize = 16 << 10;
/// How long a writer may take over a stripe on loan while others wait for the loan.
pub const LOAN_TERM: Duration = Duration::from_secs(2);

/// Lets one writer at a time keep parity in the budget's overdraft, where more would leave no room for data.
struct Lender(Slots);

struct Loan {
    lender: Arc<Lender>,
    since: Instant,
    _slot: Slot,
}

pub struct Parity {
    cells: Vec<Buffer>,
    /// How much of each cell is in use: as much as of the stripe's first data cell.
    len: usize,
    loan: Option<Loan>,
}

impl Parity {
    pub fn within_budget(file: &OpenFile, policy: &Policy) -> Option<Parity> {
        let cells = (0..policy.parity).map(|_| file.client.budget().try_buffer(policy.cell));
        Some(Parity {
            cells: cells.collect::<Option<_>>()?,
            len: 0,
            loan: None,
        })
    }

    /// The caller must have no packets in flight, which may hold the memory that this waits for.
    pub async fn on_loan(file: &OpenFile, policy: &Policy) -> Result<Parity> {
        let lender = file.client.shared(|| Ok(Lender(Slots::new(1))))?;
        let slot = file.nodes.in_turn(lender.0.take()).await?;
        let mut cells = Vec::new();
        for _ in 0..policy.parity {
            let cell = file.client.budget().buffer(policy.cell);
            cells.push(file.nodes.in_turn(cell).await?);
        }
        let loan = Some(Loan {
            lender,
            since: Instant::now(),
            _slot: slot,
        });
        Ok(Parity {
            cells,
            len: 0,
            loan,
        })
    }

    pub fn is_on_loan(&self) -> bool {
        self.loan.is_some()
    }

    pub fn is_overdue(&self) -> bool {
        let is_overdue = |it: &Loan| it.since.elapsed() >= LOAN_TERM && it.lender.0.are_wanted();
        self.loan.as_ref().is_some_and(is_overdue)
    }

    /// Counts in the stripe's next bytes, which fit in the cell at `place`.
    pub fn add(&mut self, policy: &Policy, place: &Place, data: &[u8]) {
        let weight = |row| policy.code.weight(row, place.index);
        let weights: Vec<_> = (policy.data..policy.width()).map(weight).collect();
        let mut start = policy.cell - place.room;
        for slice in data.chunks(SLICE) {
            for (cell, weight) in self.cells.iter_mut().zip(&weights) {
                let sum = &mut cell[start..][..slice.len()];
                if place.index == 0 {
                    sum.fill(0);
                }
                weight.add_product(slice, sum);
            }
            start += slice.len();
        }
        self.len = self.len.max(start);
    }

    /// The parity cells, each with the index of its block. An empty stripe has none.
    pub fn into_cells(self, policy: &Policy) -> Vec<(usize, Bytes)> {
        let cells = self.cells.into_iter().filter(|_| self.len > 0);
        let cells = cells.map(|cell| cell.freeze().slice(..self.len));
        (policy.data..).zip(cells).collect()
    }
}
