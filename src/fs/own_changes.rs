//! The mount's own changes. The kernel has raised their events, so neither source may again.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::tree::Found;
use super::{Filesystem, Moment, NodeId, Spot, names};

/// Past this many, a stalled event source costs doubled events and not memory.
const MOST_REMEMBERED: usize = 200_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EditKind {
    Create,
    Append,
    Close,
    Truncate,
    Rename,
    Unlink,
    Metadata,
}

/// The edits that one call will put in the log.
struct Expected {
    kinds: Vec<EditKind>,
    started: Moment,
    finished: Option<Moment>,
}

#[derive(Default)]
struct Touch {
    calls_in_flight: usize,
    /// What the last successful call left at the name.
    left: Option<Option<Found>>,
}

#[derive(Default)]
struct Ledger {
    /// By path, for the edit log. Absent unless it is followed.
    expected: Option<HashMap<String, Vec<Arc<Mutex<Expected>>>>>,
    /// By name, for polling. Absent when events are off.
    touched: Option<HashMap<Spot, Touch>>,
}

#[derive(Default)]
pub struct OwnChanges(Mutex<Ledger>);

impl OwnChanges {
    pub fn start_recording(&self, for_edit_log: bool) {
        let mut ledger = self.0.lock();
        ledger.expected = for_edit_log.then(HashMap::new);
        ledger.touched.get_or_insert_default();
    }

    /// If we made this edit, crosses it off and returns when the call ended, or now.
    ///
    /// Edits do not say who made them. When another client makes the same one on the same path,
    /// either is taken for ours, and exactly one is left over.
    pub fn claim(&self, kind: EditKind, path: &str) -> Option<Moment> {
        let ledger = self.0.lock();
        ledger
            .expected
            .as_ref()?
            .get(path)?
            .iter()
            .find_map(|expected| {
                let mut expected = expected.lock();
                let index = expected.kinds.iter().position(|&it| it == kind)?;
                expected.kinds.remove(index);
                Some(expected.finished.unwrap_or_else(Moment::now))
            })
    }

    /// The log has a rename: calls begun before `until` may be logged under the new path.
    pub fn follow_rename(&self, from: &str, to: &str, until: Moment, is_directory: bool) {
        let mut ledger = self.0.lock();
        let Some(expected) = &mut ledger.expected else {
            return;
        };
        let below =
            |path: &String| Some((format!("{to}{}", names::below(from, path)?), path.clone()));
        let moved: Vec<(String, String)> = if is_directory {
            expected.keys().filter_map(below).collect()
        } else {
            vec![(to.to_owned(), from.to_owned())]
        };
        for (new_path, old_path) in moved {
            let pending = expected
                .get(&old_path)
                .into_iter()
                .flatten()
                .filter(|call| {
                    let call = call.lock();
                    call.started < until && !call.kinds.is_empty()
                });
            let pending: Vec<_> = pending.cloned().collect();
            if !pending.is_empty() {
                expected.entry(new_path).or_default().extend(pending);
            }
        }
    }

    /// The log has delivered everything from before `moment`.
    pub fn expire(&self, moment: Moment) {
        let mut ledger = self.0.lock();
        let Some(expected) = &mut ledger.expected else {
            return;
        };
        expected.retain(|_, calls| {
            calls.retain(|call| {
                let call = call.lock();
                !call.kinds.is_empty() && call.finished.is_none_or(|at| at > moment)
            });
            !calls.is_empty()
        });
        expected.shrink_to(1024);
    }

    /// Whether a listing may show a change of ours that `take_settled` has not handed over.
    pub fn is_unsettled(&self, spot: &Spot) -> bool {
        self.0
            .lock()
            .touched
            .as_ref()
            .is_some_and(|touched| touched.contains_key(spot))
    }

    /// The names that our finished calls have changed, each with what they left there.
    pub fn take_settled(&self) -> Vec<(Spot, Option<Found>)> {
        let mut ledger = self.0.lock();
        let Some(touched) = &mut ledger.touched else {
            return Vec::new();
        };
        let settled = touched.extract_if(|_, touch| touch.calls_in_flight == 0);
        let settled = settled
            .filter_map(|(spot, touch)| Some((spot, touch.left?)))
            .collect();
        touched.shrink_to(1024);
        settled
    }
}

/// A call of ours that changes HDFS. Dropped unconfirmed, it is taken to have changed nothing;
/// if it did after all, its events are raised like another client's, as the kernel raised none.
#[must_use]
pub struct OwnCall<'a> {
    fs: &'a Filesystem,
    expected: Option<Arc<Mutex<Expected>>>,
    spots: Vec<Spot>,
    confirmed: bool,
}

impl Filesystem {
    /// Announces a call that will log `kinds` for the name at `spot`.
    pub(super) fn own_call(&self, spot: &Spot, kinds: &[EditKind]) -> OwnCall<'_> {
        let logged = self.own_changes.0.lock().expected.is_some();
        let path = logged.then(|| self.path_of(spot)).flatten();
        let mut call = OwnCall {
            fs: self,
            expected: None,
            spots: Vec::new(),
            confirmed: false,
        };
        if let (Some(path), Some(all)) = (path, &mut self.own_changes.0.lock().expected)
            && all.len() < MOST_REMEMBERED
        {
            let expected = Expected {
                kinds: kinds.to_vec(),
                started: Moment::now(),
                finished: None,
            };
            let expected = call.expected.insert(Arc::new(Mutex::new(expected)));
            all.entry(path.trim_end_matches('/').to_owned())
                .or_default()
                .push(expected.clone());
        }
        call.also_at(spot)
    }

    pub(super) fn own_call_on(&self, node: NodeId, kinds: &[EditKind]) -> OwnCall<'_> {
        let spot = self.tree.lock().get(node).map(|node| node.spot.clone());
        // The root has no directory of its own: it is the empty name in itself.
        let spot = spot
            .ok()
            .filter(|_| node != super::ROOT)
            .unwrap_or_else(|| Spot::new(node, ""));
        self.own_call(&spot, kinds)
    }
}

impl OwnCall<'_> {
    /// The call changes this name too.
    pub fn also_at(mut self, spot: &Spot) -> Self {
        if let Some(touched) = &mut self.fs.own_changes.0.lock().touched
            && touched.len() < MOST_REMEMBERED
        {
            touched.entry(spot.clone()).or_default().calls_in_flight += 1;
            self.spots.push(spot.clone());
        }
        self
    }

    /// The call succeeded, and the tree shows its result.
    pub fn confirm(mut self) {
        self.confirmed = true;
    }
}

impl Drop for OwnCall<'_> {
    fn drop(&mut self) {
        if let Some(expected) = &self.expected {
            let mut expected = expected.lock();
            expected.finished = Some(Moment::now());
            if !self.confirmed {
                expected.kinds.clear();
            }
        }
        let tree = self.fs.tree.lock();
        let mut ledger = self.fs.own_changes.0.lock();
        for spot in &self.spots {
            let Some(touch) = ledger.touched.as_mut().and_then(|all| all.get_mut(spot)) else {
                continue;
            };
            touch.calls_in_flight -= 1;
            if self.confirmed {
                let node = tree.at(spot).and_then(|id| tree.get(id).ok());
                touch.left = Some(node.map(|node| node.found()));
            }
        }
    }
}
