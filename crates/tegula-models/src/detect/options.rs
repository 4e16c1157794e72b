/// What to look for.
#[derive(Clone, Debug)]
pub struct DetectOptions {
    pub(super) threshold: f32,
    pub(super) labels: Vec<String>,
}

impl Default for DetectOptions {
    fn default() -> Self {
        Self { threshold: 0.5, labels: vec![] }
    }
}

impl DetectOptions {
    /// Keeps the objects that score over this. The default is 0.5.
    #[must_use]
    pub fn threshold(self, threshold: f32) -> Self {
        Self { threshold, ..self }
    }

    /// The things to look for. A model that [needs labels](super::Detector::needs_labels) takes any text. Another takes
    /// labels of its own, and then leaves out the objects that have the others.
    #[must_use]
    pub fn labels(self, labels: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { labels: labels.into_iter().map(Into::into).collect(), ..self }
    }
}
