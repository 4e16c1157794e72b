//! A file is absent only if the hub said so of that commit.

use std::fs;

use serde_json::{Value, json};

use crate::mock::{Hub, commit, empty, whole};
use crate::{assert_fails, read};

/// A cache as another program left it, with `a` in it and no record of `b`.
fn inherited() -> Hub {
    let hub = Hub::new(&[("a", b"1"), ("b", b"2")]);
    hub.plant("refs/main", commit(0).as_bytes());
    hub.plant("snapshots/COMMIT/a", b"1");
    hub
}

#[test]
fn a_stray_404_is_an_error_and_is_forgotten() {
    let hub = inherited();
    hub.script("/b ", [empty("404 No")]);
    assert_fails(hub.model().secondary_file("b"), "answered 404 for b, which the model has");
    assert_eq!(read(&hub.model(), "b"), b"2");

    for listing in [empty("404 No"), whole("200 OK", b"[]"), whole("200 OK", b"<html>")] {
        let hub = inherited();
        hub.intercept(move |request| Some(if request.contains("/api/") { listing.clone() } else { empty("404 No") }));
        assert_fails(hub.model().optional_file("b"), "cannot list the model's files");
        assert_fails(hub.model().offline(true).optional_file("b"), "not in the cache");
    }
}

#[test]
fn a_mirror_that_gives_no_reasons_is_asked_for_its_listing() {
    let hub = Hub::new(&[("a", b"1"), ("deep/b", b"22")]);
    hub.state().is_terse = true;
    assert_eq!(hub.model().optional_file("c").unwrap(), None);
    let listing: Value = serde_json::from_slice(&fs::read(hub.path("trees/COMMIT.json")).unwrap()).unwrap();
    let files = json!({"a": {"size": 1, "blob_id": "1"}, "deep/b": {"size": 2, "blob_id": "1"}});
    assert_eq!(listing, json!({"format_version": 1, "files": files}));

    hub.requests();
    assert_eq!(hub.model().optional_file("d").unwrap(), None);
    assert_fails(hub.model().offline(true).secondary_file("deep/b"), "not in the cache");
    assert_eq!(hub.requests(), [""; 0]);
}

#[test]
fn absence_is_recorded_only_for_the_commit_that_the_hub_names() {
    let hub = inherited();
    let absent = "404 No\r\nx-error-code: EntryNotFound";
    hub.script("/b ", [empty(absent), empty(&format!("{absent}\r\nx-repo-commit: {}", commit(7)))]);
    assert_eq!(hub.model().optional_file("b").unwrap(), None);
    assert_fails(hub.model().optional_file("b"), "answered for commit");
    assert!(!hub.path(".no_exist").exists());
}

#[test]
fn never_fetched_is_not_absent() {
    let hub = Hub::new(&[("a", b"1"), ("b", b"2")]);
    assert_eq!(hub.model().optional_file("c").unwrap(), None);
    let offline = hub.model().offline(true);
    assert_eq!(offline.optional_file("c").unwrap(), None);
    assert_fails(offline.optional_file("b"), "b is not in the cache");
    assert_fails(offline.secondary_file("b"), "b is not in the cache");
    assert_fails(inherited().model().offline(true).optional_file("b"), "b is not in the cache");
}

#[test]
fn an_inherited_cache_loads_without_the_hub_and_is_completed_with_it() {
    let hub = inherited();
    hub.intercept(|_| Some(empty("503 Down")));
    assert_eq!(hub.model().offline(true).secondary_file("b").unwrap(), None);
    let model = hub.model();
    assert_eq!(["b", "c"].map(|file| model.secondary_file(file).unwrap()), [None, None]);
    assert_eq!(hub.requests().len(), 1);
    hub.intercept(|_| None);
    assert_eq!(hub.model().secondary_file("b").unwrap(), Some(hub.path("snapshots/COMMIT/b")));
}

#[test]
fn inherited_records_of_absence_are_checked_once() {
    let hub = inherited();
    ["b", "c"].iter().for_each(|file| hub.plant(&format!(".no_exist/COMMIT/{file}"), b""));
    assert_eq!(hub.model().offline(true).optional_file("c").unwrap(), None);
    for asks in [true, false] {
        assert_eq!(hub.model().optional_file("c").unwrap(), None);
        assert_eq!(read(&hub.model(), "b"), b"2");
        assert_eq!(hub.requests().is_empty(), !asks);
    }
    assert!(!hub.path(".no_exist/COMMIT/b").exists());
}
