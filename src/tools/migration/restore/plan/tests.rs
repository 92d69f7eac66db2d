use super::*;
use crate::tools::report::Report;

/// One broker with its catalog, and one instance with a binding. Its catalog went on running.
fn archive() -> Archive {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/backup-format-2");
    Archive::open(folder.as_ref()).unwrap().unwrap()
}

/// The backup's instance as a live object, after a change.
fn instance(archive: &Archive, change: fn(&mut Live)) -> HashMap<Key, Live> {
    let item = archive.items.iter().find(|item| item.key.kind == Kind::INSTANCE).unwrap();
    let mut live = Live {
        uid: item.uid.clone(),
        identity: item.identity.clone(),
        has_status: true,
        ..Live::default()
    };
    change(&mut live);
    HashMap::from([(item.key.clone(), live)])
}

#[test]
fn the_course_depends_on_the_mode_and_the_cluster() {
    type Change = fn(&mut Options, &mut Situation);
    let cases: [(Mode, Change, &str); 8] = [
        (Mode::Restore, |_, _| {}, "pass --source-is-gone"),
        (Mode::Restore, |options, _| options.source_is_gone = true, "StopController"),
        (Mode::Restore, |_, now| now.was_restored = true, "AlreadyRestored"),
        (Mode::Restore, |options, _| options.only.namespaces.push("a".into()), "Beside"),
        (Mode::Undelete, |_, now| now.obeys_restoring = false, "StopController"),
        (Mode::Undelete, |_, now| now.was_restored = true, "Beside"),
        (Mode::Drill, |_, now| now.was_restored = true, "instances of its own"),
        (Mode::Drill, |_, now| now.obeys_halt = false, "the Go one cannot"),
    ];
    let archive = archive();
    for (mode, change, wanted) in cases {
        let mut options = Options { mode, ..Options::default() };
        let live = instance(&archive, |_| {});
        let mut now =
            Situation { obeys_halt: true, obeys_restoring: true, live, ..Situation::default() };
        change(&mut options, &mut now);
        let course = format!("{:?}", course(&archive, &options, &now, OffsetDateTime::UNIX_EPOCH));
        assert!(course.contains(wanted), "{wanted}: {course}");
    }
}

#[test]
fn a_live_object_is_left_alone_unless_it_is_unfinished() {
    type Change = fn(&mut Live);
    let cases: [(Change, usize, usize); 4] = [
        (|_| {}, 7, 0),
        (|live| live.restoring = Some(live.uid.clone()), 8, 0),
        (|live| live.identity = "another".into(), 7, 1),
        (|live| live.has_status = false, 7, 1),
    ];
    let archive = archive();
    for (change, pending, conflicts) in cases {
        let mut report = Report::default();
        let plan = compare(&archive, &instance(&archive, change), &mut report);
        assert_eq!((plan.pending.len(), report.error_count()), (pending, conflicts));
    }
}
