//! Redirects, retries, outages and refusals.

use tegula_hub::Repository;

use crate::mock::{Hub, NAME, empty, stored, whole};
use crate::{assert_fails, read};

#[test]
fn a_passing_failure_is_tried_again() {
    for method in ["HEAD ", "GET "] {
        let busy = [408, 429, 500, 502, 503, 504].map(|status| empty(&format!("{status} No\r\nretry-after: 0")));
        for failures in [&busy[..], &[empty("not HTTP")]] {
            let hub = Hub::new(&[("a", b"1")]);
            hub.script(method, failures.to_vec());
            assert_eq!(read(&hub.model(), "a"), b"1");
        }
    }
}

#[test]
fn tries_come_to_an_end() {
    let hub = Hub::new(&[]);
    let limited = "429 No\r\nretry-after: 0\r\nratelimit: \"resolvers\";r=0;t=9000";
    for (head, tries) in
        [("503 No\r\nretry-after: 0", 7), ("429 No\r\nretry-after: 9000", 1), (limited, 1), ("400 No", 1)]
    {
        hub.intercept(|_| Some(empty(head)));
        assert_fails(hub.model().optional_file("a"), &head[..3]);
        assert_eq!(hub.requests().len(), tries);
    }
}

#[test]
fn the_cache_stands_in_for_a_hub_that_cannot_answer() {
    let hub = Hub::new(&[("a", b"1"), ("b", b"2")]);
    let both = |model: Repository| [read(&model, "a"), read(&model, "b")];
    both(hub.model());
    for head in ["503 Down", "429 Busy", "401 Expired", "200 Portal", "not HTTP"] {
        hub.requests();
        hub.intercept(|_| Some(empty(head)));
        assert_eq!(both(hub.model().revision("main")), [b"1", b"2"]);
        assert_eq!(hub.requests().len(), 1);
    }
    hub.intercept(|_| Some(empty("404 No\r\nx-error-code: RevisionNotFound")));
    assert_fails(hub.model().revision("main").file("a"), "no revision");
    assert_fails(hub.model().file("c"), "no longer has the cached commit");
}

#[test]
fn redirects_lead_to_a_new_name_or_to_the_contents() {
    assert_eq!(read(&Hub::new(&[("a", b"1")]).named("maker/renamed"), "a"), b"1");

    let hub = Hub::new(&[]);
    let moved = empty("307 Moved\r\nlocation: ../../../new/resolve/main/a");
    hub.script("", [moved, stored("/store/1", 0, b"1"), whole("200 OK", b"1")]);
    assert_eq!(read(&hub.model().endpoint(format!("{}/mirror/", hub.address)), "a"), b"1");
    let asked: Vec<_> =
        hub.requests().iter().map(|request| request.split(" HTTP").next().unwrap().to_owned()).collect();
    assert_eq!(
        asked,
        ["HEAD /mirror/maker/model/resolve/main/a", "HEAD /mirror/maker/new/resolve/main/a", "GET /store/1"]
    );
}

#[test]
fn an_address_that_has_expired_is_renewed() {
    let hub = Hub::new(&[("a", b"1")]);
    hub.script("/contents/", [empty("403 Expired")]);
    assert_eq!(read(&hub.model(), "a"), b"1");
}

#[test]
fn each_refusal_says_which_it_is() {
    let hub = Hub::new(&[("a", b"1")]);
    hub.intercept(|request| match request.split('/').nth(2)? {
        "portal" => Some(empty("200 OK")),
        "circle" => Some(empty("307 Moved\r\nlocation: a")),
        "disabled" => Some(empty("403 No\r\nx-error-message: Access to this resource is disabled.")),
        _ => None,
    });
    for (model, file, message) in [
        (hub.named("maker/gated"), "a", "maker/gated: the model is gated"),
        (hub.named("maker/typo"), "a", "no public model of this name"),
        (hub.named("maker/portal"), "a", "does not answer as a Hugging Face hub"),
        (hub.named("maker/circle"), "a", "redirects too often"),
        (hub.named("maker/disabled"), "a", "resource is disabled"),
        (hub.named(NAME).endpoint("mirror"), "a", "is no http:// or https:// URL"),
        (hub.model().revision("v9"), "a", "no revision \"v9\""),
        (hub.model().revision("../v9"), "a", "is not a revision"),
        (hub.model(), "b", "there is no b"),
        (hub.model(), "../a", "not a path within the model"),
        (hub.model(), "/a", "not a path within the model"),
        (hub.model(), "C:a", "not a path within the model"),
    ] {
        assert_fails(model.file(file), message);
    }
    for name in ["", "a/b/c", "../b", "./b", "/b", "a b/c", "a--b/c", "a/b..c", "a/b.git", "a/b-", &"a".repeat(97)] {
        assert!(Repository::new(name).is_err(), "{name}");
    }
}
