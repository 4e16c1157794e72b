//! Where a link to a model's external data may lead.
//!
//! In the Hugging Face cache, `CACHE/models--NAME/snapshots/COMMIT/FILE` is a link into `CACHE/models--NAME/blobs`.
//! A large file there is a link again, into a store that all repositories share, `CACHE/blobs/XX`.

use std::path::Path;

/// `huggingface_hub` puts this file in its shared store.
const STORE_MARKER: &str = ".huggingface-shared-blobs";

/// Whether `data` belongs to the model in `folder`, whose own file really lies in `home`. No path has links left.
pub fn may_lead_to(data: &Path, folder: &Path, home: Option<&Path>) -> bool {
    let Some(place) = data.parent() else { return false };
    if place.starts_with(folder) || Some(place) == home {
        return true;
    }
    let mut repositories = [Some(folder), home].into_iter().flatten().filter_map(repository);
    match shared_store(place) {
        Some(cache) => home.and_then(shared_store) == Some(cache) || repositories.any(|it| it.parent() == Some(cache)),
        None => repositories.any(|repository| place == repository.join("blobs")),
    }
}

/// The cached repository that `folder` is a part of.
fn repository(folder: &Path) -> Option<&Path> {
    let is_repository = |folder: &&Path| folder.file_name().is_some_and(|name| name.to_string_lossy().contains("--"));
    let parts = folder.ancestors().filter(|part| part.ends_with("snapshots") || part.ends_with("blobs"));
    parts.filter_map(Path::parent).find(is_repository)
}

/// The cache whose shared store `folder` is a part of.
fn shared_store(folder: &Path) -> Option<&Path> {
    let store = folder.parent().filter(|store| store.ends_with("blobs") && store.join(STORE_MARKER).is_file())?;
    store.parent().filter(|_| folder.file_name().is_some_and(|prefix| prefix.len() == 2))
}
