//! The cache's layout, and revisions.

use std::fs;
use std::sync::{Arc, Mutex};

use tegula_core::Status;

use crate::mock::{Hub, commit, sha256};
use crate::{assert_fails, read, weights};

#[test]
fn a_file_is_downloaded_once_into_the_layout_that_python_reads() {
    let hub = Hub::new(&[("deep/my weights #1", &weights())]);
    let reports = Arc::new(Mutex::new(vec![]));
    let seen = Arc::clone(&reports);
    let model = hub.model().on_progress(move |it| seen.lock().unwrap().push((it.done, it.total.unwrap())));
    assert_eq!(model.file("deep/my weights #1").unwrap(), hub.path("snapshots/COMMIT/deep/my weights #1"));
    assert_eq!(model.file("absent").unwrap_err().status(), Status::NotFound);
    assert_eq!(fs::read_to_string(hub.path("refs/main")).unwrap(), commit(0));
    assert!(hub.path(".no_exist/COMMIT/absent").is_file() && hub.path("../CACHEDIR.TAG").is_file());
    let reports = reports.lock().unwrap();
    assert!(reports.len() > 2 && reports.is_sorted() && reports.ends_with(&[(200_000, 200_000)]), "{reports:?}");

    hub.requests();
    assert_eq!(read(&hub.model(), "deep/my weights #1"), weights());
    assert_eq!(hub.model().file("absent").unwrap_err().status(), Status::NotFound);
    assert_eq!(hub.requests(), [""; 0]);
}

#[test]
fn offline_only_the_cache_is_read() {
    let hub = Hub::new(&[("a", b"1"), ("b", b"2")]);
    read(&hub.model(), "a");
    hub.requests();
    let model = hub.model().revision("main").offline(true);
    assert_eq!(read(&model, "a"), b"1");
    assert_fails(model.file("b"), "b is not in the cache");
    assert_eq!(hub.requests(), [""; 0]);
}

#[test]
fn files_come_from_one_commit_until_a_revision_is_asked_for() {
    let hub = Hub::new(&[("a", b"old"), ("b", b"old too")]);
    read(&hub.model(), "a");
    hub.state().commits.push(vec![("a", b"new".into()), ("b", b"new too".into())]);
    assert_eq!(read(&hub.model(), "b"), b"old too");
    assert_eq!(read(&hub.model().revision("main"), "a"), b"new");
    assert_eq!(read(&hub.model(), "b"), b"new too");
    assert_eq!(read(&hub.model().revision(commit(0)), "a"), b"old");
    assert_eq!(read(&hub.model().revision("refs/pr/1"), "a"), b"new");
    assert_eq!(fs::read_to_string(hub.path("refs/refs/pr/1")).unwrap(), commit(1));
    assert!(!hub.path("refs/COMMIT").exists());
}

#[test]
fn a_lost_or_shortened_blob_is_fetched_again() {
    let hub = Hub::new(&[("a", b"same"), ("b", b"same")]);
    let blob = format!("blobs/{}", sha256(b"same"));
    hub.plant(&blob, b"sa");
    assert_eq!(read(&hub.model(), "a"), b"same");
    fs::remove_file(hub.model().file("a").unwrap().canonicalize().unwrap()).unwrap();
    assert_eq!(read(&hub.model(), "a"), b"same");
}

#[test]
fn a_lock_that_cannot_be_had_is_done_without() {
    let hub = Hub::new(&[("a", b"1")]);
    hub.plant("../.locks", b"not a folder");
    assert_eq!(read(&hub.model(), "a"), b"1");
}

#[cfg(unix)]
#[test]
fn other_users_can_read_the_files_and_share_the_locks() {
    use std::os::unix::fs::PermissionsExt;

    let hub = Hub::new(&[("a", b"1")]);
    let mode = |path: &str| fs::metadata(hub.path(path)).unwrap().permissions().mode() & 0o777;
    read(&hub.model(), "a");
    hub.plant("usual", b"");
    assert_eq!([mode("snapshots/COMMIT/a"), mode("refs/main")], [mode("usual"); 2]);
    assert_eq!(mode(&format!("../.locks/models--maker--model/{}.lock", sha256(b"1"))), 0o664);
}
