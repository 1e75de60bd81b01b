//! What the NameNode is asked so that a striped file can be flushed, appended to and given up.
//!
//! HDFS cannot reopen a committed group, and its lease recovery cuts an open one back to whole
//! stripes. So data is safe exactly when its group is committed, and an open group promises nothing.

use std::time::Duration;

use tokio::time::Instant;

use super::Policy;
use crate::hdfs::data::read::source::length_of;
use crate::hdfs::data::write::file::{self, OpenFile};
use crate::hdfs::data::write::requests;
use crate::hdfs::proto::{
    Empty, ExtendedBlock, HdfsFileStatus, LocatedBlock, LocatedBlocks, Verdict,
};
use crate::hdfs::{Backoff, Client, Error, ErrorKind, Result};

const MOST_GROUPS: &str = "dfs.namenode.fs-limits.max-blocks-per-file";

/// Opens a file to add groups after its last, which it returns. `refusal` is the answer to a plain append.
pub async fn append(
    client: &Client,
    path: &str,
    refusal: Error,
) -> Result<(HdfsFileStatus, Option<LocatedBlock>)> {
    let located = groups(client, path).await?;
    let Some(policy) = &located.ec_policy else {
        return Err(refusal);
    };
    // Each append adds a group. Before the file runs out of them, have the caller write it anew.
    let count = located.blocks.len() as u64;
    let is_fragmented = located.file_length / Policy::of(policy)?.stripe() < count;
    let is_crowded = count >= client.config().number(MOST_GROUPS, 10_000)? / 2;
    if is_fragmented && is_crowded && !located.under_construction {
        let message = format!("{path:?} has {count} short block groups; write it anew");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    file::append(client, path, requests::APPEND | requests::NEW_BLOCK).await
}

/// Commits the file's last group and keeps the lease. Returns once readers see all of the group.
pub async fn commit(file: &OpenFile, last: &ExtendedBlock) -> Result<()> {
    // Only adding another group does that. Closing the file would let other writers in.
    match file.add_block(Some(last)).await {
        Ok(unneeded) => file.abandon_block(&unneeded.b).await?,
        // The quota is checked after the commit, which then is not in the edit log yet.
        Err(error) if error.kind() == ErrorKind::QuotaExceeded => file.fsync(None).await?,
        Err(error) => return Err(error),
    }
    let deadline = Instant::now() + file.client.timeout();
    let mut backoff = Backoff::new(Duration::from_millis(2), Duration::from_secs(1));
    let path = file.own_path().await?;
    while !groups(&file.client, &path).await?.is_last_block_complete {
        if !backoff.wait(deadline).await {
            let message = "the NameNode has not heard from the DataNodes that hold its last block group; check that they are up";
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
    }
    Ok(())
}

/// Drops the open group of a striped file that `holder` writes, and closes the file. Returns whether
/// it is closed now. Lease recovery would never end if that group had less than a stripe.
pub async fn close_at_last_flush(
    client: &Client,
    path: &str,
    file_id: u64,
    holder: &str,
) -> Result<bool> {
    let located = groups(client, path).await?;
    if located.ec_policy.is_none() {
        return Ok(false);
    }
    let mut groups = Vec::from_iter(located.blocks.into_iter().chain(located.last_block));
    if let Some(open) = groups.pop_if(|last| length_of(last) == 0) {
        let request = requests::AbandonBlock {
            block: open.b,
            path: path.to_owned(),
            client_name: holder.to_owned(),
            file_id,
        };
        client.call::<_, Empty>("abandonBlock", &request).await?;
    }
    let last = groups.into_iter().rfind(|group| length_of(group) > 0);
    let request = requests::Complete {
        path: path.to_owned(),
        client_name: holder.to_owned(),
        last: last.map(|group| group.b),
        file_id,
    };
    Ok(client
        .call::<_, Verdict>("complete", &request)
        .await?
        .result)
}

/// Works without the right to read the file.
async fn groups(client: &Client, path: &str) -> Result<LocatedBlocks> {
    let status = client.located_status(path).await?;
    Ok(*status.locations.unwrap_or_default())
}
