//! The names that one replayed call will meet, as they were before the change.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::step::{LIMBO, Step};
use crate::events::change::{Change, Happening, Subject};
use crate::fs::tree::FIRST_FOREIGN_ID;
use crate::fs::{NodeId, ROOT, Spot, Tree, names};
use crate::hdfs::FileKind;

pub const LIMBO_ID: NodeId = FIRST_FOREIGN_ID;

/// A node of the tree, or a stand-in for a file that the kernel was never given.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Actor {
    pub id: NodeId,
    pub kind: FileKind,
}

#[derive(Debug)]
pub struct Name {
    pub directory: NodeId,
    pub local: String,
    pub holder: Option<Actor>,
    /// The name that the call acts on, as opposed to one on the way there.
    pub is_last: bool,
    /// The kernel has asked about it, so its own entry agrees with `holder`.
    pub looked_up: bool,
}

#[derive(Debug)]
pub struct Scene {
    pub step: Step,
    pub names: Vec<Name>,
    pub subject: Actor,
    /// The first attempt failed, and the kernel is made to forget what it had cached.
    pub retrying: bool,
    pub acknowledged: bool,
}

impl Scene {
    pub fn of(tree: &Tree, change: &Change) -> Option<Self> {
        let mut cast = Cast {
            tree,
            names: Vec::new(),
        };
        let (step, subject) = match change {
            Change::At(spot, subject, happening) => {
                let actor = cast.actor(subject, spot);
                // A directory has one entry in the kernel, which must not be moved back to an old name.
                let node = tree
                    .get(actor.id)
                    .ok()
                    .filter(|it| it.kind == FileKind::Directory && it.attached);
                let spot = node
                    .filter(|_| *happening == Happening::Attributes)
                    .map_or(spot, |node| &node.spot);
                let holder = (*happening != Happening::Created).then_some(actor);
                let path = if actor.id == ROOT {
                    String::new()
                } else {
                    cast.place(spot, holder)?
                };
                let step = match happening {
                    Happening::Created => Step::Create(path, actor.kind.into()),
                    Happening::Modified => Step::Modify(path),
                    Happening::Closed => Step::Close(path),
                    Happening::Attributes => Step::Attributes(path),
                    Happening::Deleted => Step::Delete(path, actor.kind.into()),
                };
                (step, actor)
            }
            Change::Moved {
                from,
                to,
                subject,
                replaced,
            } => {
                let known = from.as_ref().or(to.as_ref())?;
                let (actor, limbo) = (
                    cast.actor(subject, known),
                    Spot::new(LIMBO_ID, known.name.clone()),
                );
                let is_directory = |kind| kind == FileKind::Directory;
                let replaced = replaced.and_then(|id| {
                    Some(Actor {
                        id,
                        kind: tree.get(id).ok()?.kind,
                    })
                });
                let replaced =
                    replaced.filter(|it| is_directory(it.kind) == is_directory(actor.kind));
                let from = cast.place(from.as_ref().unwrap_or(&limbo), Some(actor))?;
                (
                    Step::Move(from, cast.place(to.as_ref().unwrap_or(&limbo), replaced)?),
                    actor,
                )
            }
        };
        Some(Self {
            step,
            names: cast.names,
            subject,
            retrying: false,
            acknowledged: false,
        })
    }

    /// The tree's nodes that take part.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        let holders = self.names.iter().filter_map(|name| name.holder);
        holders
            .chain([self.subject])
            .map(|actor| actor.id)
            .filter(|&id| id < FIRST_FOREIGN_ID)
    }

    pub fn paths(&self) -> Vec<String> {
        match &self.step {
            Step::Move(from, to) => vec![from.clone(), to.clone()],
            Step::Create(path, _) | Step::Delete(path, _) => vec![path.clone()],
            Step::Modify(path)
            | Step::Close(path)
            | Step::Attributes(path)
            | Step::Revalidate(path) => vec![path.clone()],
        }
    }
}

struct Cast<'a> {
    tree: &'a Tree,
    names: Vec<Name>,
}

impl Cast<'_> {
    fn actor(&self, subject: &Subject, spot: &Spot) -> Actor {
        if let Some((id, node)) = subject
            .node
            .and_then(|id| Some((id, self.tree.get(id).ok()?)))
        {
            return Actor {
                id,
                kind: node.kind,
            };
        }
        // The same number for the same name lets the kernel reuse its inode from one step to the next.
        let digest =
            BuildHasherDefault::<DefaultHasher>::default().hash_one((spot, subject.kind as u8));
        Actor {
            id: FIRST_FOREIGN_ID | digest >> 2 | 1,
            kind: subject.kind,
        }
    }

    /// Adds the names on the way to `spot`, and returns its path.
    fn place(&mut self, spot: &Spot, holder: Option<Actor>) -> Option<String> {
        let mut parts = vec![self.add(spot, holder, true)];
        if spot.directory == LIMBO_ID {
            parts.push(LIMBO.to_owned());
        } else {
            let tree = self.tree;
            tree.get(spot.directory).ok()?;
            for (id, node) in tree.lineage(spot.directory) {
                parts.push(self.add(
                    &node.spot,
                    Some(Actor {
                        id,
                        kind: node.kind,
                    }),
                    false,
                ));
            }
        }
        parts.reverse();
        Some(parts.join("/"))
    }

    fn add(&mut self, spot: &Spot, holder: Option<Actor>, is_last: bool) -> String {
        let local = names::to_local(&spot.name).into_owned();
        self.names.push(Name {
            directory: spot.directory,
            local: local.clone(),
            holder,
            is_last,
            looked_up: false,
        });
        local
    }
}
