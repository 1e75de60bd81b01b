use super::*;
use crate::hdfs::FileKind;

fn found(file_id: u64, kind: FileKind) -> Found {
    Found::new(crate::fs::sample_status(file_id, kind), 0, 0)
}

fn tree() -> Tree {
    Tree::new(found(16385, FileKind::Directory), true)
}

fn admit(tree: &mut Tree, directory: NodeId, name: &str, file_id: u64, kind: FileKind) -> NodeId {
    tree.admit(
        &Spot::new(directory, name),
        found(file_id, kind),
        Moment::now(),
    )
    .unwrap()
}

#[test]
fn a_file_found_under_a_new_name_is_the_same_node() {
    let mut tree = tree();
    let file = admit(&mut tree, ROOT, "a", 20_000, FileKind::File);
    assert_eq!(admit(&mut tree, ROOT, "b", 20_000, FileKind::File), file);
    assert_eq!(tree.child(ROOT, "a"), None);
    assert_ne!(admit(&mut tree, ROOT, "b", 20_001, FileKind::File), file);
    assert!(!tree.get(file).unwrap().attached);
}

#[test]
fn a_late_answer_does_not_undo_a_rename() {
    let mut tree = tree();
    let file = admit(&mut tree, ROOT, "a", 20_000, FileKind::File);
    let asked = Moment::now();
    tree.attach(file, &Spot::new(ROOT, "b"));
    assert_eq!(
        tree.admit(&Spot::new(ROOT, "a"), found(20_000, FileKind::File), asked),
        None
    );
    tree.vacate(&Spot::new(ROOT, "b"), asked);
    assert_eq!(tree.child(ROOT, "b"), Some(file));
}

#[test]
fn a_lent_mode_is_not_shown_however_late_the_answer() {
    let mut tree = tree();
    let file = admit(&mut tree, ROOT, "a", 20_000, FileKind::File);
    let node = tree.get_mut(file).unwrap();
    let mut writable = found(20_000, FileKind::File);
    writable.status.mode = 0o644;
    let loan = node.loans.get_or_insert_default().lend(0o444);
    let asked = Moment::now();
    drop(loan);
    node.absorb(writable.clone(), asked);
    assert_eq!(node.status.mode, 0o444);
    node.absorb(writable, Moment::now());
    assert_eq!(node.status.mode, 0o644);
}

#[test]
fn a_republished_file_keeps_its_number_after_it_is_forgotten() {
    let mut tree = tree();
    let file = admit(&mut tree, ROOT, "a", 20_000, FileKind::File);
    tree.expect_replacement(file, 20_001);
    assert_eq!(admit(&mut tree, ROOT, "a", 20_001, FileKind::File), file);
    tree.complete_replacement(file, 20_001);
    tree.forget(file, 2);
    assert!(tree.get(file).is_err());
    assert_eq!(admit(&mut tree, ROOT, "a", 20_001, FileKind::File), file);
}

#[test]
fn random_answers_make_no_cycle_and_leave_nothing_once_forgotten() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut tree = tree();
    let mut held = vec![ROOT];
    for _ in 0..5_000 {
        let spot = Spot::new(held[random.usize(..held.len())], random.u8(..4).to_string());
        match random.u8(..4) {
            0 => tree.vacate(&spot, Moment::now()),
            1 if held.len() > 1 => tree.forget(held.swap_remove(random.usize(1..held.len())), 1),
            _ => held.extend(tree.admit(
                &spot,
                found(random.u64(2..40), FileKind::Directory),
                Moment::now(),
            )),
        }
        assert!(tree.lineage(spot.directory).take(100).count() < 100);
    }
    for &id in &held[1..] {
        tree.forget(id, 1);
    }
    assert_eq!(tree.compact().0, 1);
}
