//! The list of a commit's files, in the form that `huggingface_hub` caches it.

use serde_json::{Map, Value, json};

const FORMAT_VERSION: u32 = 1;

/// Each file's path, with its size and hashes. Only Python reads those.
#[derive(Default)]
pub struct Listing(Map<String, Value>);

impl Listing {
    pub fn parse(text: &[u8]) -> Option<Listing> {
        let mut stored: Map<String, Value> = serde_json::from_slice(text).ok()?;
        match (stored.remove("format_version")?, stored.remove("files")?) {
            (version, Value::Object(files)) if version == FORMAT_VERSION => Some(Listing(files)),
            _ => None,
        }
    }

    pub fn to_json(&self) -> String {
        json!({"format_version": FORMAT_VERSION, "files": self.0}).to_string()
    }

    /// Adds a page of the response from the hub's `tree` API. Returns `None` if it is not such a page.
    pub fn add(&mut self, page: &Value) -> Option<()> {
        for entry in page.as_array()? {
            if entry["type"].as_str()? != "file" {
                continue;
            }
            let mut file = json!({"size": entry["size"], "blob_id": entry["oid"]});
            if entry["lfs"].is_object() {
                (file["lfs_sha256"], file["lfs_size"]) = (entry["lfs"]["oid"].clone(), entry["lfs"]["size"].clone());
            }
            if entry["xetHash"].is_string() {
                file["xet_hash"] = entry["xetHash"].clone();
            }
            self.0.insert(entry["path"].as_str()?.to_owned(), file);
        }
        Some(())
    }

    pub fn has(&self, file: &str) -> bool {
        self.0.contains_key(file)
    }

    pub fn files(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
