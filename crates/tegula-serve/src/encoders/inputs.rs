//! The values that several routes take: texts, images and labels.

use data_url::DataUrl;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::fields::{self, Fields};
use crate::limits;

/// Whether a value is meant as an image, where a text might stand.
pub fn is_image(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.starts_with("data:image/"))
}

pub fn text(name: &str, value: Value, most_bytes: usize) -> Result<String> {
    if is_image(&value) {
        return Err(Error::invalid(name, "it is an image, and the model takes texts"));
    }
    fields::text_within(name, value, most_bytes)
}

/// The file in a `data:` URL.
pub fn image(name: &str, value: Value) -> Result<Vec<u8>> {
    let url = fields::text(name, value)?;
    let url = DataUrl::process(&url).map_err(|_| {
        Error::invalid(name, "the model takes images, which must be data: URLs; no URL or path is opened")
    })?;
    Ok(url.decode_to_vec().map_err(|_| Error::invalid(name, "its base64 is malformed"))?.0)
}

/// Whether a model scores labels that the request gives.
#[derive(Clone, Copy)]
pub enum Labels {
    Own,
    Optional,
    Required,
}

impl Labels {
    pub fn read(self, request: &mut Fields) -> Result<Vec<String>> {
        let label = |name: &str, value| match fields::text_within(name, value, limits::LABEL_BYTES)? {
            label if label.trim().is_empty() => Err(Error::invalid(name, "it is blank")),
            label => Ok(label),
        };
        let labels = request.list("labels", limits::LABELS, label)?;
        match (self, labels.is_empty()) {
            (Labels::Own, false) => {
                Err(Error::invalid("labels", "the model knows only the labels that it was trained on"))
            }
            (Labels::Required, true) => {
                Err(Error::invalid("labels", "it is required, since the model has none of its own"))
            }
            _ => Ok(labels),
        }
    }

    pub fn describe(self, description: &mut Value) {
        match self {
            Labels::Own => {}
            Labels::Optional => description["labels"] = "optional".into(),
            Labels::Required => description["labels"] = "required".into(),
        }
    }
}
