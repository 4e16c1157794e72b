//! Who sees the token.

use crate::mock::{Hub, empty, stored, whole};
use crate::{assert_fails, read};

#[test]
fn the_token_goes_to_the_hub_and_to_no_other_host() {
    let hub = Hub::new(&[("a", b"1")]);
    let model = hub.named("maker/gated").token("\u{feff}secret\r\n");
    assert_eq!(read(&model, "a"), b"1");
    assert!(hub.requests().iter().all(|request| request.contains("secret") != request.contains("/contents/")));
    assert!(!format!("{model:?}").contains("secret"));
}

#[test]
fn another_port_neither_sees_the_token_nor_steers_it() {
    let (hub, store) = (Hub::new(&[]), Hub::new(&[]));
    let to = |server: &Hub| empty(&format!("302 Found\r\nlocation: {}/onward", server.address));
    hub.script("", [stored("/own", 0, b"1"), to(&store), whole("200 OK", b"1"), to(&store)]);
    store.script("", [to(&hub)]);
    assert_eq!(read(&hub.model().token("secret"), "a"), b"1");
    assert_fails(hub.model().token("secret").file("b"), "does not answer as a Hugging Face hub");
    let seen = |server: &Hub| server.requests().iter().map(|request| request.contains("secret")).collect::<Vec<_>>();
    assert_eq!((seen(&hub), seen(&store)), (vec![true, true, false, true], vec![false]));
}

#[test]
fn a_login_in_the_address_goes_to_the_mirror_alone() {
    let hub = Hub::new(&[("a", b"1")]);
    assert_eq!(read(&hub.model().endpoint(hub.address.replace("//", "//me:p%40ss@")), "a"), b"1");
    let is_right = |request: &String| request.contains("Basic bWU6cEBzcw==") != request.contains("/contents/");
    assert!(hub.requests().iter().all(is_right));
}

#[test]
fn no_message_holds_a_secret() {
    let hub = Hub::new(&[]);
    let quoting = empty("401 No\r\nx-error-code: GatedRepo\r\nx-error-message: Bearer secret is wrong");
    let signed = stored("/store?signature=secret", 0, b"1");
    hub.script("", [quoting, signed, empty("451 No")]);
    let model = hub.model().token("secret").endpoint(hub.address.replace("//", "//me:secret@"));
    for model in [model.clone(), model.clone(), model.clone().token("secret\0"), model.endpoint("me:secret@mirror")] {
        let error = model.file("a").unwrap_err().to_string();
        assert!(!error.contains("secret"), "{error}");
    }
}
