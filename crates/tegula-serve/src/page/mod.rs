//! The files of the page, which are part of the program.

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The page may run its own scripts and style, call its own server, and show or play what the user has chosen.
pub const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src 'self' data: blob:; media-src blob:; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'";

macro_rules! asset {
    ($name:literal, $content_type:expr) => {
        (concat!("/page/", $name), $content_type, include_str!($name))
    };
}

/// The path, the type and the contents of each.
pub const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    asset!("page.css", "text/css; charset=utf-8"),
    asset!("api.js", SCRIPT),
    asset!("chat.js", SCRIPT),
    asset!("dom.js", SCRIPT),
    asset!("figures.js", SCRIPT),
    asset!("forms.js", SCRIPT),
    asset!("images.js", SCRIPT),
    asset!("microphone.js", SCRIPT),
    asset!("page.js", SCRIPT),
    asset!("scores.js", SCRIPT),
    asset!("spans.js", SCRIPT),
    asset!("speech.js", SCRIPT),
    asset!("tensors.js", SCRIPT),
];
