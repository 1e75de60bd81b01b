//! Real tools with default options, as the HDFS superuser and as an ordinary user who mounts.

use crate::checks::{PRINT_TREE, assert_hdfs_holds, parse_tree};
use crate::support::{Mount, MountBuilder, Run, User, temp_dir};

/// A user whose group the NameNode knows, wherever on this machine it was started.
const ORDINARY: User = User {
    name: "daemon",
    uid: 1,
};

/// `$T` is a local directory. `$T/src` has the kinds of entry that trip archivers.
const PRELUDE: &str = r#"
    set -o pipefail; export HOME=$T; unset "${!PYTHON@}"
    (
        mkdir -p $T/src/{sub/deep,empty,locked}; cd $T/src
        seq 30000 >numbers; : >nothing; echo at >'sub/12:30 é.log'; echo key >locked/key
        printf '#!/bin/sh\necho ran\n' >sub/deep/run; chmod 755 sub/deep/run
        ln -s ../numbers sub/link; ln -s /nowhere dangling
        chmod 444 numbers; chmod 400 locked/key; chmod 555 locked
        find . -exec touch -h -d @1500000000 {} +
    )
    describe() { (cd "$1"; find . -printf '%p %y %m %Ts %l\n' | sort); }
    same() { diff -r --no-dereference "$1" "$2"; diff <(describe "$1") <(describe "$2"); echo same; }
"#;

#[track_caller]
fn check(recipe: MountBuilder, script: &str, expected: &str) {
    let local = temp_dir();
    ORDINARY.own(local.path());
    let mount = recipe.mount();
    let script = format!("{PRELUDE}\nmkdir work; cd work\n{{\n{script}\n}} 2>&1");
    assert_eq!(mount.bash(&script).env("T", local.path()).ok(), expected);
    let shown = parse_tree(&mount.sh(PRINT_TREE));
    assert_hdfs_holds(mount, &shown);
}

macro_rules! for_both_users {
    ($($name:ident: $script:literal => $expected:literal;)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn as_superuser() {
                check(Mount::shared(), $script, $expected);
            }

            #[test]
            fn as_ordinary_user() {
                check(Mount::shared().local_user(ORDINARY), $script, $expected);
            }
        }
    )*};
}

for_both_users! {
    archivers: r#"
        tar -C $T -czf src.tgz src; tar xf src.tgz; same src $T/src
        tar cf all.tar src/numbers; tar rf all.tar src/nothing; tar --delete -f all.tar src/numbers; tar tf all.tar
        (cd $T; zip -qry "$OLDPWD/src.zip" src); echo extra >extra; zip -q src.zip extra; zip -qd src.zip extra
        unzip -q src.zip -d unzipped; diff -r --no-dereference unzipped/src $T/src
        cp src/numbers packed; gzip packed; gunzip packed.gz; stat -c %a packed
    "# => "same\nsrc/nothing\n444";

    copiers: r#"
        rsync -a $T/src/ synced; same synced $T/src
        echo more >>$T/src/nothing; rm $T/src/dangling
        rsync -a --delete $T/src/ synced; rsync -ai $T/src/ synced
        seq 9 >$T/src/nothing; rsync -a --inplace $T/src/ synced; rsync -aiO $T/src/ synced; cmp {synced,$T/src}/nothing
        cp -a $T/src copied; same copied $T/src
        cp -a synced/sub again; rsync -aAX again/ $T/back; same $T/back $T/src/sub
        install -D -m 555 $T/src/sub/deep/run bin/run; bin/run
        mv again $T/moved; mv $T/moved returned; same returned $T/src/sub
    "# => "same\nsame\nsame\nran\nsame";

    sftp: r#"
        head -c 3M /dev/urandom >$T/big; head -c 1M $T/big >part
        printf '%s\n' "put -p $T/src/numbers a" "put $T/big b" "reput $T/big part" "rename b c" "get c $T/back" >$T/batch
        sftp -q -b $T/batch -D /usr/lib/openssh/sftp-server >/dev/null
        cmp a $T/src/numbers; cmp part $T/big; cmp $T/back $T/big; stat -c '%a %Y' a
    "# => "444 1500000000";

    git: r#"
        git config --global user.name test; git config --global user.email test@localhost
        git init -q -b main --template= origin; cd origin
        cp -r $T/src/sub .; seq 5 >f; git add .; git commit -qm one
        git checkout -qb side; echo 6 >>f; git commit -qam two
        git checkout -q main; git mv sub/deep moved; git commit -qm three; git merge -q --no-edit side
        git gc -q; cd ..
        git clone -q --template= origin clone; cd clone
        git fsck --no-progress; git status --short; git rev-list --count HEAD; tail -n 1 f; moved/run; readlink sub/link
    "# => "4\n6\nran\n../numbers";

    sqlite: r#"
        for mode in delete wal; do
            sqlite3 $mode.db "pragma journal_mode=$mode; create table t(n, pad);
                insert into t select value, randomblob(500) from generate_series(1, 500);
                begin; delete from t; rollback; delete from t where n % 2; vacuum"
        done
        for n in 1 2; do sqlite3 -cmd '.timeout 60000' delete.db "insert into t values($n, 0)" & done; wait
        for db in *.db; do sqlite3 $db 'select sum(n) from t; pragma integrity_check'; done; ls
    "# => "delete\nwal\n62753\nok\n62750\nok\ndelete.db\nwal.db";

    editors: r#"
        printf 'one\ntwo\n' >note; chmod 640 note; ln -s note link
        printf 'Gothree\033:w\nggdd:wq\n' >$T/keys
        TERM=dumb vim -s $T/keys --not-a-term link >/dev/null
        sed -i s/two/2/ note; sort -r -o note note
        cat link; stat -c %a note; ls -A
    "# => "three\n2\n640\nlink\nnote";

    compilers: r#"
        echo 'int answer(void) { return 41; }' >lib.c
        echo 'int answer(void), printf(const char *, ...); int main() { printf("%d\n", answer()); }' >main.c
        printf 'main: main.o lib.a\nlib.a: lib.o\n\tar rcs $@ $^\n' >Makefile
        TMPDIR=$PWD make -s -j2; ./main; make -q
        sed -i s/41/42/ lib.c; make -s; strip main; ./main
    "# => "41\n42";

    python: r#"
        echo 'VALUE = 7' >module.py
        python3 - <<'END'
import dbm.dumb, os, shutil, tempfile, zipfile, module
with tempfile.TemporaryFile(dir='.') as f:
    f.write(b'scratch'); f.seek(0); print(f.read())
with tempfile.NamedTemporaryFile(dir='.', delete=False) as f:
    f.write(b'atomic'); f.flush(); os.fsync(f.fileno())
os.replace(f.name, 'saved'); os.fsync(os.open('.', os.O_RDONLY))
for name in 'ab':
    with zipfile.ZipFile('z', 'a') as z: z.write('saved', name)
print(zipfile.ZipFile('z').read('b'))
with dbm.dumb.open('db') as db: db['k'] = 'long value'; db['k'] = 'short'
print(dbm.dumb.open('db', 'r')['k'], module.VALUE)
shutil.copytree(os.environ['T'] + '/src/sub', 'tree', symlinks=True); shutil.rmtree('tree')
END
        ls __pycache__ | wc -l
    "# => "b'scratch'\nb'atomic'\nb'short' 7\n1";
}
