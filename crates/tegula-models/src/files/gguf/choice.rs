//! Which GGUF files make up a model, going by their names.

use std::collections::BTreeSet;

use tegula_core::{Result, bail, error};

const EXTENSION: &str = ".gguf";
/// What llama.cpp takes when no tag is given, before it takes any file.
const DEFAULT_TAGS: [&str; 2] = ["Q4_K_M", "Q8_0"];
/// Files with these in their names go with a model, but are not one: image encoders, draft models and the like.
const COMPANIONS: [&str; 6] = ["mmproj", "imatrix", "mtp-", "dflash-", "eagle3-", "dspark-"];
/// The length of `-00001-of-00003`.
const NUMBERING_LEN: usize = 15;

pub fn has_extension(file: &str) -> bool {
    file.to_ascii_lowercase().ends_with(EXTENSION)
}

/// A path such as `large/model-Q8_0-00001-of-00003.gguf`.
struct Name<'a> {
    /// All that comes before the numbering and the extension.
    stem: &'a str,
    /// Which part it is, and of how many.
    numbering: Option<(usize, usize)>,
}

impl<'a> Name<'a> {
    fn of(file: &'a str) -> Name<'a> {
        let whole = if has_extension(file) { &file[..file.len() - EXTENSION.len()] } else { file };
        let split = || {
            let (stem, numbering) = whole.split_at_checked(whole.len().checked_sub(NUMBERING_LEN)?)?;
            let (number, count) = numbering.strip_prefix('-')?.split_once("-of-")?;
            let [number, count] = [number, count].map(|digits| digits.parse().ok().filter(|_| digits.len() == 5));
            Some(Name { stem, numbering: number.zip(count) }).filter(|_| number > Some(0) && number <= count)
        };
        split().unwrap_or(Name { stem: whole, numbering: None })
    }

    /// The name of the model, and the tag of its quantization.
    fn model_and_tag(&self) -> (&'a str, &'a str) {
        self.stem.rsplit_once(['-', '.', '/']).unwrap_or(("", self.stem))
    }

    /// The tag must be whole words of the path, so that `F16` does not find `BF16`, nor `Q4_K` find `Q4_K_M`.
    fn has_tag(&self, tag: &str) -> bool {
        let words = |text: &str| format!("-{}-", text.to_lowercase().replace(['.', '/'], "-"));
        words(self.stem).contains(&words(tag))
    }
}

/// The first part of each model among these files, in order.
pub fn models(files: &[String]) -> Vec<&str> {
    let is_model = |file: &&str| {
        let name = file.rsplit('/').next().unwrap_or(file).to_lowercase();
        // macOS keeps a file's attributes in another whose name starts with a dot.
        let is_other = name.starts_with('.') || COMPANIONS.iter().any(|word| name.contains(word));
        has_extension(file) && !is_other && Name::of(file).numbering.is_none_or(|(number, _)| number == 1)
    };
    Vec::from_iter(files.iter().map(String::as_str).filter(is_model).collect::<BTreeSet<_>>())
}

/// The model that llama.cpp would take if it were given no tag.
pub fn usual<'a>(models: &[&'a str]) -> Option<&'a str> {
    DEFAULT_TAGS.iter().find_map(|tag| tagged(models, tag).ok()).or(models.first().copied())
}

/// As [`usual`], for a folder. That may hold quite different models, and then none is the one that was meant.
pub fn usual_in_folder<'a>(models: &[&'a str]) -> Result<Option<&'a str>> {
    if models.iter().map(|file| Name::of(file).model_and_tag().0).collect::<BTreeSet<_>>().len() > 1 {
        bail!(InvalidArgument, "it holds several models; choose one of the files {:?}", models);
    }
    Ok(usual(models))
}

/// The model that a tag stands for. That is a quantization such as `Q4_K_M`, or the name of a file, in any case.
pub fn tagged<'a>(models: &[&'a str], tag: &str) -> Result<&'a str> {
    let wanted = Name::of(tag).stem;
    let is_named = |name: Name| name.stem.eq_ignore_ascii_case(wanted);
    let ends_in_tag = |name: Name| name.model_and_tag().1.eq_ignore_ascii_case(wanted);
    let tests: [&dyn Fn(Name) -> bool; 3] = [&is_named, &ends_in_tag, &|name| name.has_tag(wanted)];
    let found = tests.iter().find_map(|fits| models.iter().find(|file| fits(Name::of(file))));
    found.copied().ok_or_else(|| {
        let tags = BTreeSet::from_iter(models.iter().map(|file| Name::of(file).model_and_tag().1.to_uppercase()));
        match Vec::from_iter(tags).join(", ").escape_debug().to_string().as_str() {
            "" => error!(NotFound, "it has no GGUF files"),
            tags => error!(NotFound, "no GGUF file has the tag {tag:?}; the tags are {tags}"),
        }
    })
}

/// All the parts of the model that a file belongs to.
pub fn parts(file: &str) -> Vec<String> {
    let Name { stem, numbering: Some((_, count)) } = Name::of(file) else { return vec![file.to_owned()] };
    let extension = &file[stem.len() + NUMBERING_LEN..];
    (1..=count).map(|number| format!("{stem}-{number:05}-of-{count:05}{extension}")).collect()
}
