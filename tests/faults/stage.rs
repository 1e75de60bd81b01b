//! Private clusters that tests break in turn. Each test finds its cluster healthy.

use crate::support::*;
use parking_lot::{Mutex, MutexGuard};

pub struct Stage {
    cluster: Mutex<Option<Cluster>>,
    ha: bool,
    datanodes: usize,
}

/// A spare DataNode lets pipelines replace one.
pub static HIGHLY_AVAILABLE: Stage = Stage::new(true, 4);
pub static FOUR_DATANODES: Stage = Stage::new(false, 4);
pub static ONE_DATANODE: Stage = Stage::new(false, 1);

pub struct Turn {
    cluster: Cluster,
    stage: &'static Stage,
    _held: MutexGuard<'static, Option<Cluster>>,
}

impl Stage {
    const fn new(ha: bool, datanodes: usize) -> Stage {
        Stage {
            cluster: Mutex::new(None),
            ha,
            datanodes,
        }
    }

    pub fn take(&'static self) -> Turn {
        let mut held = self.cluster.lock();
        let turn = Turn {
            cluster: held.get_or_insert_with(|| self.start()).clone(),
            stage: self,
            _held: held,
        };
        turn.heal();
        turn
    }

    fn start(&self) -> Cluster {
        let builder = Cluster::builder()
            .datanodes(self.datanodes)
            .set("dfs.blocksize", MIB)
            .set("dfs.namenode.redundancy.interval.seconds", 1)
            .set("dfs.namenode.edit.log.autoroll.multiplier.threshold", 0.005)
            .set("dfs.namenode.edit.log.autoroll.check.interval.ms", 1000)
            // Replicas that were sent to a dead DataNode are made again this soon.
            .set("dfs.namenode.reconstruction.pending.timeout-sec", 10);
        if !self.ha {
            return builder.start();
        }
        builder
            .ha()
            .set("dfs.ha.tail-edits.in-progress", true)
            .set("dfs.ha.tail-edits.period", "500ms")
            .set("dfs.namenode.state.context.enabled", true)
            .start()
    }
}

impl std::ops::Deref for Turn {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Turn {
    pub fn datanodes(&self) -> Vec<String> {
        (0..self.stage.datanodes)
            .map(|n| format!("dn{n}"))
            .collect()
    }

    fn namenodes(&self) -> &'static [&'static str] {
        if self.stage.ha {
            &["nn0", "nn1"]
        } else {
            &["nn0"]
        }
    }

    fn is_running(&self, daemon: &str) -> bool {
        // That of a zombie is empty.
        let command_line = std::fs::read(format!("/proc/{}/cmdline", self.pid(daemon)));
        let dir = self.dir().to_str().unwrap();
        command_line.is_ok_and(|line| String::from_utf8_lossy(&line).contains(dir))
    }

    /// Thaws what is frozen, starts what is dead, and waits until all is ready.
    pub fn heal(&self) {
        let namenodes = self.namenodes().iter().map(|name| name.to_string());
        let all: Vec<_> = namenodes.chain(self.datanodes()).collect();
        let (running, dead): (Vec<_>, Vec<_>) = all.iter().partition(|name| self.is_running(name));
        running.iter().for_each(|daemon| self.thaw(daemon));
        for daemon in dead {
            let reports = || {
                self.log(daemon)
                    .matches("Successfully sent block report")
                    .count()
            };
            let wanted = reports() + self.namenodes().len();
            self.start(daemon);
            eventually("the DataNode has reported", || {
                daemon.starts_with("nn") || reports() >= wanted
            });
        }
        if self.stage.ha && self.find_active().is_none() {
            self.transition("nn0", "Active");
        }
        self.wait_until_ready(self.stage.datanodes);
    }

    /// The active NameNode and the other one.
    pub fn active(&self) -> (&'static str, &'static str) {
        eventually_some("a NameNode is active", || self.find_active())
    }

    fn find_active(&self) -> Option<(&'static str, &'static str)> {
        let is_active = |name| {
            let state = self.java().try_tool("haadmin", &["-getServiceState", name]);
            // The tool's own warnings come with its answer.
            state.is_ok_and(|printed| printed.lines().any(|line| line == "active"))
        };
        [("nn0", "nn1"), ("nn1", "nn0")]
            .into_iter()
            .find(|(name, _)| is_active(name))
    }

    pub fn kill_the_active_and_fail_over(&self) {
        let (active, standby) = self.active();
        self.kill(active);
        self.transition(standby, "Active");
    }

    /// The active NameNode steps down to become `Standby` or `Observer`.
    pub fn fail_over(&self, leaving: &str) {
        let (active, standby) = self.active();
        self.transition(active, "Standby");
        self.transition(standby, "Standby");
        self.transition(standby, "Active");
        self.transition(active, leaving);
    }

    /// The DataNodes of a file's last block, in the order of its pipeline if it has one.
    pub fn holders(&self, path: &str) -> Vec<String> {
        let block = self.java().blocks(path).pop().unwrap();
        block
            .ports
            .iter()
            .map(|port| self.datanode_at(*port))
            .collect()
    }
}
