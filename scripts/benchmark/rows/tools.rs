//! The decompressed view against `hdfs dfs -text`, and the mirror against `rclone sync`.

use super::small_files::ENTRIES;
use crate::contender::{Client, rclone};
use crate::report::{Figure, quantile};
use crate::site::{Site, hdfs};
use crate::support::*;
use crate::{Bench, Row};
use serde_json::json;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

/// Hadoop's bzip2 needs minutes for a GiB, so a large input repeats one compressed piece.
const PIECE: usize = 32 * MIB;
const PIECES: usize = 32;
const AN_HOUR: Duration = Duration::from_secs(3600);

pub fn rows() -> Vec<Row> {
    let codec = |suffix: &'static str| {
        // Hadoop reads Zstandard only with its native library, which Maven's jars lack.
        let clients: &[Client] = match suffix {
            "zst" => &[Client::Mount],
            _ => &[Client::Mount, Client::Java],
        };
        let measure = move |bench: &Bench, client| decompress(bench, client, suffix);
        Row::new(
            format!("decompress-{suffix}"),
            "decompress",
            clients,
            measure,
        )
    };
    let suffixes = ["gz", "bz2", "deflate", "snappy", "lz4", "zst"];
    let mut rows: Vec<_> = suffixes.map(codec).into();
    let copiers = &[Client::Mount, Client::Rclone];
    rows.extend([
        Row::new("mirror-small", "mirror", copiers, |bench, client| {
            first_copy(bench, client, bench.scaled(5000), 4 * KIB)
        }),
        Row::new("mirror-large", "mirror", copiers, |bench, client| {
            first_copy(bench, client, 8, bench.scaled(128 * MIB))
        }),
        Row::new("mirror-change", "mirror", &[Client::Mount], |bench, _| {
            one_change(bench)
        })
        .once(),
    ]);
    rows
}

/// Lines like a job's output, which gzip shrinks to about a quarter.
fn write_text(path: &Path, length: usize) {
    let words = [
        "GET",
        "POST",
        "/index.html",
        "/api/v2/items",
        "200",
        "404",
        "Mozilla/5.0",
        "-",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = String::new();
    while text.len() < length {
        text += &format!(
            "2024-05-{:02}\tuser-{}",
            random.u8(1..29),
            random.u32(..100_000)
        );
        (0..6).for_each(|_| text.extend(["\t", words[random.usize(..words.len())]]));
        text += "\n";
    }
    std::fs::write(path, &text[..length]).unwrap();
}

/// Stores `pieces` times the local file, compressed, and returns the name without its suffix.
fn compressed(site: &Site, piece: &Path, pieces: usize, suffix: &str) -> String {
    let stem = format!("text-{suffix}-{}x{pieces}", piece.metadata().unwrap().len());
    site.input(format!("{stem}.{suffix}"), |path| {
        let (java, dir) = (site.java(), temp_dir());
        let stored = dir.path().join("stored");
        if suffix == "zst" {
            Command::new("zstd").arg(piece).arg("-o").arg(&stored).ok();
        } else {
            let one = hdfs(&format!("piece.{suffix}"));
            java.compress(piece, &one, 4096);
            java.tool("dfs", &["-get", &one, stored.to_str().unwrap()]);
            java.delete(&one);
        }
        let mut append = vec!["-appendToFile"];
        append.extend(vec![stored.to_str().unwrap(); pieces]);
        append.push(path);
        java.tool("dfs", &append);
    });
    stem
}

fn timed(command: &mut Command) -> (String, f64) {
    let outcome = command.run_within(AN_HOUR);
    assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
    (outcome.stdout, outcome.elapsed.as_secs_f64())
}

fn decompress(bench: &Bench, client: Client, suffix: &str) -> Vec<Figure> {
    let (site, pieces, dir) = (bench.plain(), bench.scaled(PIECES), temp_dir());
    let (piece, line) = (dir.path().join("piece"), dir.path().join("line"));
    write_text(&piece, PIECE);
    write_text(&line, 100);
    let stem = compressed(site, &piece, pieces, suffix);
    let (before, (sum, seconds)) = if client == Client::Java {
        let text = |stem: &str| {
            let mut command = site.cluster.bash(r#""$@" | cksum"#);
            command.args(&site.prefix).args(["hdfs", "dfs", "-text"]);
            timed(command.arg(hdfs(&format!("{stem}.{suffix}"))))
        };
        let (_, start) = text(&compressed(site, &line, 1, suffix));
        let (sum, seconds) = text(&stem);
        (start, (sum, seconds - start))
    } else {
        let mount = site.mount().option("decompress").mount();
        let (_, sizing) = timed(&mut mount.bash(&format!(": <{stem}")));
        (
            sizing,
            timed(&mut mount.bash(&format!("cat {stem} | cksum"))),
        )
    };
    let (expected, _) = timed(bash(r#"cat "$@" | cksum"#).args(vec![&piece; pieces]));
    assert_eq!(sum, expected);
    let mib = pieces * PIECE / MIB;
    vec![
        Figure::new(
            format!("Decompress {mib} MiB from .{suffix}, MiB/s"),
            mib as f64 / seconds,
        ),
        Figure::new(format!("Sizing pass or JVM start for .{suffix}, s"), before),
    ]
}

fn mirror(site: &Site, uri: &str, local: &Path) -> Command {
    let mut command = Command::new("env");
    site.cluster.apply(&mut command).args(&site.prefix);
    command.arg(binary()).args(["mirror", uri]).arg(local);
    command
}

fn first_copy(bench: &Bench, client: Client, files: usize, length: usize) -> Vec<Figure> {
    let (site, local) = (bench.plain(), temp_dir());
    let source = hdfs(&site.directory(files, length));
    site.settle();
    let (_, seconds) = if client == Client::Rclone {
        let flags = [
            "sync",
            "--transfers=16",
            "--checkers=16",
            "--multi-thread-streams=0",
        ];
        timed(
            rclone(site)
                .args(flags)
                .arg(format!("hdfs:{source}"))
                .arg(local.path()),
        )
    } else {
        let uri = format!("{}{source}", site.cluster.uri());
        timed(mirror(site, &uri, local.path()).arg("--once"))
    };
    for number in 0..files {
        let copy = std::fs::read(local.path().join(number.to_string())).unwrap();
        assert_same(&copy, &seeded(number as u64, length));
    }
    let label = format!("First copy of {files} files of {} KiB, s", length / KIB);
    vec![Figure::new(label, seconds)]
}

/// A mirror does not end when its input closes.
struct Running(Tethered);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill();
    }
}

fn one_change(bench: &Bench) -> Vec<Figure> {
    let (site, count, local) = (bench.plain(), bench.scaled(ENTRIES), temp_dir());
    let source = hdfs(&site.directory(count, 0));
    site.settle();
    let relay = Relay::to_namenode(site.cluster.port());
    let mut command = site.cluster.hdfs_fuse();
    command
        .args(["mirror", &(relay.uri() + &source)])
        .arg(local.path());
    command.stdout(std::process::Stdio::null());
    let running = Running(Tethered::spawn(command));
    let (java, path, copy) = (
        site.java(),
        format!("{source}/new"),
        local.path().join("new"),
    );
    let delay = |number: usize| {
        std::thread::sleep(Duration::from_millis(fastrand::u64(50..250)));
        java.write(&path, number.to_string());
        let written = Instant::now();
        while std::fs::read_to_string(&copy).ok() != Some(number.to_string()) {
            assert!(written.elapsed() < AN_HOUR);
            std::thread::sleep(Duration::from_millis(1));
        }
        written.elapsed().as_secs_f64() * 1000.0
    };
    // The first of these arrives with the first copy, and the second after it.
    (0..2).for_each(|number| _ = delay(number));
    relay.take_calls();
    let delays: Vec<_> = (2..32).map(delay).collect();
    java.call("purge", json!([path]));
    let listings = relay.calls().get("getListing").copied().unwrap_or(0);
    let figure = |what, value| Figure::new(format!("Mirror of {count} files, {what}"), value);
    vec![
        figure("median ms to a change", quantile(&delays, 0.5)),
        figure("longest ms to a change", quantile(&delays, 1.0)),
        figure("listings for 30 changes", listings as f64),
        figure(
            "peak MiB",
            (memory_of(running.0.id(), "VmHWM") / MIB) as f64,
        ),
    ]
}
