//! An image processor's settings: those in the model's files, over the defaults of its class in `transformers`.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tegula_core::{Error, Result};

use crate::files::{Config, Folder, TIMM};

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Beit,
    Bit,
    Clip,
    ConvNext,
    DeiT,
    Detr,
    Dpt,
    EfficientNet,
    Levit,
    MobileNetV1,
    MobileNetV2,
    MobileViT,
    Owlv2,
    OwlViT,
    PoolFormer,
    Pvt,
    RtDetr,
    Segformer,
    Siglip,
    Timm,
    ViT,
}

/// How each class's name begins, and the types of model that take it when their files name none.
const CLASSES: &[(Class, &str, &[&str])] = &[
    (Class::Beit, "Beit", &["beit", "data2vec-vision"]),
    (Class::Bit, "Bit", &["bit", "dinov2", "dinov2_with_registers", "focalnet", "hiera"]),
    (Class::Clip, "CLIP", &["clip", "metaclip_2"]),
    (Class::ConvNext, "ConvNext", &["convnext", "convnextv2", "cvt", "regnet", "resnet"]),
    (Class::DeiT, "DeiT", &["deit"]),
    (Class::Detr, "Detr", &["detr"]),
    (Class::Dpt, "DPT", &["depth_anything", "dpt"]),
    (Class::EfficientNet, "EfficientNet", &["efficientnet"]),
    (Class::Levit, "Levit", &["levit"]),
    (Class::MobileNetV1, "MobileNetV1", &["mobilenet_v1"]),
    (Class::MobileNetV2, "MobileNetV2", &["mobilenet_v2"]),
    (Class::MobileViT, "MobileViT", &["mobilevit", "mobilevitv2"]),
    (Class::Owlv2, "Owlv2", &["owlv2"]),
    (Class::OwlViT, "OwlViT", &["owlvit"]),
    (Class::PoolFormer, "PoolFormer", &["poolformer"]),
    (Class::Pvt, "Pvt", &["pvt", "pvt_v2"]),
    (Class::RtDetr, "RTDetr", &["d_fine", "rt_detr", "rt_detr_v2"]),
    (Class::Segformer, "Segformer", &["segformer"]),
    (Class::Siglip, "Siglip", &["siglip"]),
    (Class::ViT, "ViT", &["dinat", "ijepa", "swiftformer", "swin", "swinv2", "vit", "vit_msn"]),
];

impl Class {
    fn of(config: &Config, model: &Config) -> Result<Class> {
        // These name code that comes with the model.
        for (file, key) in
            [(config, "AutoImageProcessor"), (config, "AutoFeatureExtractor"), (model, "AutoImageProcessor")]
        {
            if file.section("auto_map").has(key) && !config.has("image_processor_type") {
                return Err(file.unsupported("auto_map"));
            }
        }
        let places =
            [(config, "image_processor_type"), (config, "feature_extractor_type"), (model, "image_processor_type")];
        let Some((file, key)) = places.into_iter().find(|(file, key)| file.has(key)) else {
            let model_type = model.text("model_type", "")?;
            let found = CLASSES.iter().find(|(_, _, model_types)| model_types.contains(&model_type));
            let unknown = || config.invalid(format_args!("it has no image_processor_type, which {model_type:?} needs"));
            return found.map(|&(class, ..)| class).ok_or_else(unknown);
        };
        let name = file.text(key, "")?.trim_end_matches("Fast").trim_end_matches("Pil");
        let stem = name.strip_suffix("ImageProcessor").or_else(|| name.strip_suffix("FeatureExtractor"));
        let found = CLASSES.iter().find(|&&(_, known, _)| Some(known) == stem);
        found.map(|&(class, ..)| class).ok_or_else(|| file.unsupported(key))
    }

    /// Each overrides those before it.
    fn defaults(self) -> Vec<Value> {
        let shared = json!({
            "do_resize": true, "size": [224, 224], "default_to_square": true, "resample": 3,
            "do_rescale": true, "rescale_factor": 1.0 / 255.0,
            "do_normalize": true, "image_mean": 0.5, "image_std": 0.5,
        });
        let cropped = json!({
            "size": {"shortest_edge": 224}, "default_to_square": false, "do_center_crop": true, "crop_size": 224,
        });
        let imagenet = json!({"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]});
        let clip = json!({
            "image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711],
        });
        let own = match self {
            Self::Beit => vec![json!({"crop_size": 224})],
            Self::Bit | Self::Clip => vec![cropped, clip],
            Self::ConvNext => {
                vec![json!({"size": {"shortest_edge": 384}, "default_to_square": false, "crop_pct": 0.875})]
            }
            Self::DeiT => vec![json!({"size": [256, 256], "do_center_crop": true, "crop_size": 224})],
            Self::Detr => {
                let size = json!({"size": 800, "max_size": 1333, "default_to_square": false});
                vec![imagenet, size, json!({"resample": 2, "do_pad": true})]
            }
            Self::Dpt => vec![json!({"size": [384, 384], "ensure_multiple_of": 1})],
            Self::EfficientNet => vec![json!({"size": [346, 346], "crop_size": 289, "include_top": true})],
            Self::Levit => vec![cropped, imagenet],
            Self::MobileNetV1 | Self::MobileNetV2 => {
                vec![cropped, json!({"size": {"shortest_edge": 256}, "resample": 2})]
            }
            Self::MobileViT => vec![cropped, json!({"crop_size": 256, "do_flip_channel_order": true})],
            Self::Owlv2 => vec![clip, json!({"size": [960, 960], "do_pad": true})],
            Self::OwlViT => vec![clip, json!({"size": [768, 768], "crop_size": 768})],
            Self::PoolFormer => vec![cropped, imagenet, json!({"crop_pct": 0.9})],
            Self::Pvt => vec![imagenet],
            Self::RtDetr => {
                let size = json!({"size": [640, 640], "default_to_square": false});
                vec![imagenet, size, json!({"resample": 2, "do_normalize": false})]
            }
            Self::Segformer => vec![imagenet, json!({"size": [512, 512], "resample": 2})],
            Self::Siglip => vec![json!({"default_to_square": false})],
            Self::Timm => vec![],
            Self::ViT => vec![json!({"resample": 2})],
        };
        [vec![shared], own].concat()
    }

    /// Whether a step is ever taken. A class passes over the others, whatever its file says.
    fn has_step(self, key: &str) -> bool {
        match key {
            "do_center_crop" => !matches!(self, Self::Detr | Self::Dpt | Self::RtDetr | Self::Segformer),
            "do_normalize" => self != Self::MobileViT,
            "do_flip_channel_order" => self == Self::MobileViT,
            "rescale_offset" | "include_top" => self == Self::EfficientNet,
            "do_pad" => !matches!(
                self,
                Self::Beit
                    | Self::ConvNext
                    | Self::Dpt
                    | Self::EfficientNet
                    | Self::MobileNetV2
                    | Self::MobileViT
                    | Self::Segformer
            ),
            _ => true,
        }
    }
}

pub struct Settings {
    pub class: Class,
    file: Config,
    /// A null in the file overrides a default too.
    values: Map<String, Value>,
}

impl Settings {
    pub fn load(folder: &Folder, model: &Config) -> Result<Settings> {
        let (class, file) = Settings::find(folder, model)?;
        let mut values = Map::new();
        class.defaults().iter_mut().filter_map(Value::as_object_mut).for_each(|defaults| values.append(defaults));
        values.extend(file.whole::<Map<_, _>>()?.unwrap_or_default());
        if class == Class::Clip && file.or("use_square_size", false)? {
            // The edge is the class's own, whatever the file says.
            values.insert("size".into(), vec![224, 224].into());
        }
        if class == Class::Detr && !file.has("do_pad") && file.has("pad_and_return_pixel_mask") {
            values.insert("do_pad".into(), file.raw("pad_and_return_pixel_mask").clone());
        }
        if matches!(class, Class::Owlv2 | Class::OwlViT) && file.has("rescale") {
            values.insert("do_rescale".into(), file.raw("rescale").clone());
        }
        Ok(Settings { class, file, values })
    }

    fn find(folder: &Folder, model: &Config) -> Result<(Class, Config)> {
        if model.raw("model_type") == TIMM {
            let own = model.section("pretrained_cfg");
            return Ok((Class::Timm, Config::new(own.name().to_owned(), super::timm::translate(&own)?)));
        }
        let nested = folder.optional_config("processor_config.json")?;
        let file = match nested.has("image_processor") {
            true => nested.section("image_processor"),
            false => folder.config("preprocessor_config.json")?,
        };
        Ok((Class::of(&file, model)?, file))
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        serde::Deserialize::deserialize(self.values.get(key).unwrap_or(&Value::Null)).map_err(|_| self.unsupported(key))
    }

    pub fn need<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.invalid(&format!("it has no {key}")))
    }

    pub fn is_on(&self, key: &str) -> Result<bool> {
        Ok(self.class.has_step(key) && self.get(key)? == Some(true))
    }

    pub fn unsupported(&self, key: &str) -> Error {
        self.file.unsupported(key)
    }

    pub fn invalid(&self, why: &str) -> Error {
        self.file.invalid(why)
    }
}
