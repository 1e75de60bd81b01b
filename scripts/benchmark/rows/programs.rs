//! Ordinary programs, whose call sizes and habits differ.

use super::MOUNTS;
use super::streams::{length, verify, wait_until_complete};
use crate::contender::{Access, Client};
use crate::report::Figure;
use crate::site::{OUT, hdfs};
use crate::support::*;
use crate::{Bench, Row, work};
use std::path::Path;
use std::time::Duration;

const LIMIT: Duration = Duration::from_secs(3600);

/// Each copies $1 to $2.
const COPIERS: [(&str, &str); 4] = [
    ("dd", r#"dd if="$1" of="$2" bs=1M status=none"#),
    ("cat", r#"cat "$1" >"$2""#),
    ("cp", r#"cp "$1" "$2""#),
    (
        "python",
        r#"python3 -c 'import shutil, sys
with open(sys.argv[1], "rb") as a, open(sys.argv[2], "wb") as b: shutil.copyfileobj(a, b)' "$@""#,
    ),
];

/// Each unpacks the tree in $1, which is also a git repository and has an archive beside it, as $2.
const UNPACKERS: [(&str, &str, &str); 3] = [
    (
        "git-clone",
        "git clone",
        r#"git clone --quiet "file://$1" "$2""#,
    ),
    ("tar", "tar x", r#"mkdir "$2"; tar -xf "$1.tar" -C "$2""#),
    ("rsync", "rsync -a", r#"rsync -a --exclude=.git "$1/" "$2""#),
];

const WRITE_PARQUET: &str = r#"
import sys, pyarrow as pa, pyarrow.compute as pc, pyarrow.parquet as pq
base = pa.array(range(1 << 17), pa.int64())
group = pa.table({f"c{n}": pc.add(base, n) for n in range(16)})
with pq.ParquetWriter(sys.argv[1], group.schema, compression="none", use_dictionary=False) as out:
    for _ in range(int(sys.argv[2])):
        out.write_table(group)
"#;

/// Prints the seconds that the reading took, without Python's start.
const READ_PARQUET: &str = r#"
import sys, time, pyarrow.compute as pc, pyarrow.parquet as pq
started = time.monotonic()
table = pq.ParquetFile(sys.argv[1]).read(columns=[f"c{n}" for n in (1, 5, 9, 13)])
print(time.monotonic() - started)
rows = 1 << 17
for n in (1, 5, 9, 13):
    assert pc.sum(table[f"c{n}"]).as_py() == int(sys.argv[2]) * (rows * (rows - 1) // 2 + rows * n)
"#;

pub fn rows() -> Vec<Row> {
    const REAL_MOUNTS: &[Client] = &[Client::Mount, Client::Rclone];
    let mut rows = vec![Row::new("parquet", "programs", REAL_MOUNTS, parquet)];
    for (name, script) in COPIERS {
        for (verb, copy) in [("read", read as fn(&_, _, &_) -> f64), ("write", write)] {
            let measure = move |bench: &Bench, client| {
                let rate = (length(bench, 2) / MIB) as f64 / copy(bench, client, script);
                vec![Figure::new(format!("`{name}` {verb}s, MiB/s"), rate)]
            };
            rows.push(Row::new(
                format!("{name}-{verb}"),
                "programs",
                MOUNTS,
                measure,
            ));
        }
    }
    for (name, title, script) in UNPACKERS {
        let measure = move |bench: &Bench, client| unpack(bench, client, title, script);
        rows.push(Row::new(name, "trees", REAL_MOUNTS, measure));
    }
    rows
}

fn run(script: &str, from: &Path, to: &Path) {
    let outcome = bash(script).arg(from).arg(to).run_within(LIMIT);
    assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
}

fn read(bench: &Bench, client: Client, script: &str) -> f64 {
    let (site, length) = (bench.plain(), length(bench, 2));
    let (file, local) = (site.large_file(length, 0), temp_dir());
    site.settle();
    let copy_to = |to: &Path| {
        site.time_mounted(client, Access::Streaming, |root| {
            run(script, &root.join(&file), to)
        })
    };
    // Once to be timed with no local disk in the way, and once to be checked.
    let cost = copy_to(Path::new("/dev/null"));
    if client == Client::Mount {
        copy_to(&local.path().join("copy"));
        work::read_stream(client, &local.path().join("copy"), length, MIB);
    }
    cost.seconds
}

fn write(bench: &Bench, client: Client, script: &str) -> f64 {
    let (site, length, local) = (bench.plain(), length(bench, 2), temp_dir());
    let (source, files) = (local.path().join("source"), [format!("{OUT}/copy")]);
    work::write_stream(&source, length);
    site.settle();
    let cost = site.time_mounted(client, Access::Streaming, |root| {
        run(script, &source, &root.join(&files[0]));
        wait_until_complete(site, client, &files);
    });
    verify(site, client, &files, length);
    cost.seconds
}

fn parquet(bench: &Bench, client: Client) -> Vec<Figure> {
    // A row group has 16 columns of 1 MiB.
    let (site, groups) = (bench.plain(), bench.scaled(64));
    let python = |program: &str, file: &Path| {
        bash(r#"python3 -c "$@""#)
            .arg(program)
            .arg(file)
            .arg(groups.to_string())
            .ok()
    };
    let name = site.input(format!("table-{groups}.parquet"), |path| {
        let local = temp_dir();
        let file = local.path().join("table");
        python(WRITE_PARQUET, &file);
        site.java()
            .tool("dfs", &["-put", file.to_str().unwrap(), path]);
    });
    site.settle();
    let mut seconds = 0.0;
    site.time_mounted(client, Access::Scattered, |root| {
        seconds = python(READ_PARQUET, &root.join(&name)).parse().unwrap();
    });
    let rate = (4 * groups) as f64 / seconds;
    vec![Figure::new(
        "pyarrow reads 4 of 16 Parquet columns, MiB/s",
        rate,
    )]
}

/// Sizes like those of source files, in directories of twenty. Returns the paths and contents.
fn source_tree(dir: &Path, count: usize) -> Vec<(String, Vec<u8>)> {
    let mut random = fastrand::Rng::with_seed(1);
    let file = |number: usize| {
        let name = format!("part{}/module{}/file{number}.c", number / 200, number / 20);
        let bits = random.u32(9..16);
        let contents = seeded(number as u64, random.usize(..1 << bits));
        std::fs::create_dir_all(dir.join(&name).parent().unwrap()).unwrap();
        std::fs::write(dir.join(&name), &contents).unwrap();
        (name, contents)
    };
    let files = (0..count).map(file).collect();
    let pack = r#"cd "$1"; tar -cf "$1.tar" .; git init -q; git add .
        git -c user.name=bench -c user.email=bench@localhost commit -qm tree"#;
    bash(pack).arg(dir).ok();
    files
}

fn unpack(bench: &Bench, client: Client, title: &str, script: &str) -> Vec<Figure> {
    let (site, count, local) = (bench.plain(), bench.scaled(1000), temp_dir());
    let source = local.path().join("tree");
    let files = source_tree(&source, count);
    site.settle();
    let in_hdfs = |name: &str| format!("{OUT}/tree/{name}");
    let bytes = files.iter().map(|(_, contents)| contents.len()).sum();
    let stored_bytes = || -> Option<usize> {
        let sizes = site
            .java()
            .try_tool("dfs", &["-du", "-s", &hdfs(&in_hdfs("part*"))])
            .ok()?;
        let size = |line: &str| line.split(' ').next()?.parse::<usize>().ok();
        sizes.lines().map(size).sum()
    };
    let cost = site.time_mounted(client, Access::Rewriting, |root| {
        run(script, &source, &root.join(OUT).join("tree"));
        // rclone uploads from its cache after `close`, in any order.
        eventually("HDFS has all the bytes", || stored_bytes() == Some(bytes));
    });
    for (name, contents) in &files {
        let stored = || site.java().try_read(&hdfs(&in_hdfs(name)));
        eventually(&format!("{name} is right"), || {
            stored().as_ref() == Ok(contents)
        });
    }
    let label = format!("`{title}` of {count} files, a second");
    vec![Figure::new(label, count as f64 / cost.seconds)]
}
