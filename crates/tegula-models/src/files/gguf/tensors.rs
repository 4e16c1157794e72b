//! A GGUF file's tensors as the weights that they were converted from.

use std::collections::BTreeMap;

use tegula_core::{DType, Error, Result, bail, ensure, error};

use super::architecture::{Architecture, Family, Sizes};
use crate::files::stored::{Conversion, Stored};

pub struct Tensors {
    /// The name of the model, for errors.
    model: String,
    /// Those that nothing has taken yet.
    left: BTreeMap<String, Stored>,
}

impl Tensors {
    pub fn new(model: String, tensors: BTreeMap<String, Stored>) -> Tensors {
        Tensors { model, left: tensors }
    }

    pub fn has(&self, name: &str) -> bool {
        self.left.contains_key(name)
    }

    pub fn has_bias_in(&self, part_of_name: &str) -> bool {
        self.left.keys().any(|name| name.ends_with(".bias") && name.contains(part_of_name))
    }

    pub fn missing(&self, name: &str) -> Error {
        error!(InvalidData, "{}: it has no tensor {name}", self.model)
    }

    /// Takes a vector.
    pub fn numbers(&mut self, name: &str, len: usize) -> Result<Vec<f32>> {
        self.take(name, &[len])?.floats()?.cast(DType::F32)?.to_vec()
    }

    fn take(&mut self, name: &str, shape: &[usize]) -> Result<Stored> {
        let tensor = self.left.remove(name).ok_or_else(|| self.missing(name))?;
        // ggml takes every tensor to have four axes, of which the first may be 1 without being written.
        let significant = |shape: &[usize]| Vec::from_iter(shape.iter().copied().skip_while(|&size| size == 1));
        ensure!(
            significant(&tensor.shape) == significant(shape),
            InvalidData,
            "{}: the tensor {name} is {:?}, and the metadata needs it to be {shape:?}",
            self.model,
            tensor.shape
        );
        Ok(Stored { shape: shape.to_vec(), ..tensor })
    }

    /// Every weight by its name in `transformers`. A tensor that the architecture has no place for is an error.
    pub fn renamed(self, architecture: &Architecture) -> Result<BTreeMap<String, Stored>> {
        let Architecture { family, sizes, .. } = *architecture;
        let mut renamer = Renamer { tensors: self, family, sizes, weights: BTreeMap::new() };
        if family == Family::Gpt2 { renamer.gpt2() } else { renamer.llama() }?;
        if renamer.tensors.has("output.weight") {
            renamer.weight(&Module::new("output", "lm_head"), &[sizes.vocabulary, sizes.width], Conversion::None)?;
        }
        if let Some(name) = renamer.tensors.left.keys().next() {
            bail!(Unsupported, "{}: the tensor {name} is not supported in this architecture", renamer.tensors.model);
        }
        Ok(renamer.weights)
    }
}

/// A module's name in the file, and in `transformers`.
struct Module {
    stored: String,
    original: String,
}

impl Module {
    fn new(stored: impl Into<String>, original: impl Into<String>) -> Module {
        Module { stored: stored.into(), original: original.into() }
    }

    fn at(&self, stored: &str, original: &str) -> Module {
        Module::new(format!("{}.{stored}", self.stored), format!("{}.{original}", self.original))
    }
}

struct Renamer {
    tensors: Tensors,
    family: Family,
    sizes: Sizes,
    weights: BTreeMap<String, Stored>,
}

impl Renamer {
    fn gpt2(&mut self) -> Result<()> {
        let Sizes { vocabulary, context, layers, width, inner_width, .. } = self.sizes;
        self.weight(&Module::new("token_embd", "transformer.wte"), &[vocabulary, width], Conversion::None)?;
        self.weight(&Module::new("position_embd", "transformer.wpe"), &[context, width], Conversion::None)?;
        for layer in 0..layers {
            let block = Module::new(format!("blk.{layer}"), format!("transformer.h.{layer}"));
            self.norm(&block.at("attn_norm", "ln_1"), width)?;
            self.linear(&block.at("attn_qkv", "attn.c_attn"), [3 * width, width])?;
            self.linear(&block.at("attn_output", "attn.c_proj"), [width, width])?;
            self.norm(&block.at("ffn_norm", "ln_2"), width)?;
            self.linear(&block.at("ffn_up", "mlp.c_fc"), [inner_width, width])?;
            self.linear(&block.at("ffn_down", "mlp.c_proj"), [width, inner_width])?;
        }
        self.norm(&Module::new("output_norm", "transformer.ln_f"), width)
    }

    /// Llama, and all that derive from it.
    fn llama(&mut self) -> Result<()> {
        let Sizes { vocabulary, layers, width, .. } = self.sizes;
        self.weight(&Module::new("token_embd", "model.embed_tokens"), &[vocabulary, width], Conversion::None)?;
        for layer in 0..layers {
            let block = Module::new(format!("blk.{layer}"), format!("model.layers.{layer}"));
            self.norm(&block.at("attn_norm", "input_layernorm"), width)?;
            self.attention(&block)?;
            if self.is_gemma() {
                self.norm(&block.at("post_attention_norm", "post_attention_layernorm"), width)?;
                self.norm(&block.at("ffn_norm", "pre_feedforward_layernorm"), width)?;
                self.norm(&block.at("post_ffw_norm", "post_feedforward_layernorm"), width)?;
            } else {
                self.norm(&block.at("ffn_norm", "post_attention_layernorm"), width)?;
            }
            self.feed_forward(&block)?;
        }
        self.norm(&Module::new("output_norm", "model.norm"), width)
    }

    fn attention(&mut self, block: &Module) -> Result<()> {
        let Sizes { width, query_heads, key_heads, head_width, .. } = self.sizes;
        let [queries, keys] = [query_heads, key_heads].map(|heads| heads.saturating_mul(head_width));
        let all = queries.saturating_add(keys.saturating_mul(2));
        if self.family == Family::Phi3 {
            self.linear(&block.at("attn_qkv", "self_attn.qkv_proj"), [all, width])?;
        } else {
            self.split_joined(&block.stored, "weight", [queries, keys], &[all, width])?;
            self.split_joined(&block.stored, "bias", [queries, keys], &[all])?;
            let rotated =
                if self.family == Family::Llama { Conversion::Paired { head_width } } else { Conversion::None };
            self.converted_linear(&block.at("attn_q", "self_attn.q_proj"), [queries, width], rotated)?;
            self.converted_linear(&block.at("attn_k", "self_attn.k_proj"), [keys, width], rotated)?;
            self.linear(&block.at("attn_v", "self_attn.v_proj"), [keys, width])?;
        }
        if matches!(self.family, Family::Gemma3 | Family::Qwen3 | Family::Qwen3Moe) {
            self.norm(&block.at("attn_q_norm", "self_attn.q_norm"), head_width)?;
            self.norm(&block.at("attn_k_norm", "self_attn.k_norm"), head_width)?;
        }
        self.linear(&block.at("attn_output", "self_attn.o_proj"), [width, queries])
    }

    /// A converter may be asked to join the three projections, in any architecture.
    fn split_joined(&mut self, block: &str, kind: &str, [queries, keys]: [usize; 2], shape: &[usize]) -> Result<()> {
        let [joined, query, key, value] = ["qkv", "q", "k", "v"].map(|part| format!("{block}.attn_{part}.{kind}"));
        if self.tensors.has(&joined) && ![&query, &key, &value].iter().any(|name| self.tensors.has(name)) {
            let joined = self.tensors.take(&joined, shape)?;
            let parts = [(query, 0, queries), (key, queries, keys), (value, queries + keys, keys)];
            self.tensors.left.extend(parts.map(|(name, first, count)| (name, joined.rows(first, count))));
        }
        Ok(())
    }

    fn feed_forward(&mut self, block: &Module) -> Result<()> {
        let Sizes { width, inner_width, experts, .. } = self.sizes;
        let (widening, narrowing) = ([inner_width, width], [width, inner_width]);
        let parts = [("gate", widening), ("up", widening), ("down", narrowing)];
        match self.family {
            Family::Phi3 => {
                self.linear(&block.at("ffn_up", "mlp.gate_up_proj"), [2 * inner_width, width])?;
                self.linear(&block.at("ffn_down", "mlp.down_proj"), narrowing)
            }
            Family::Qwen3Moe => {
                for (part, [outputs, inputs]) in parts {
                    let name = format!("{}.ffn_{part}_exps.weight", block.stored);
                    let stack = self.tensors.take(&name, &[experts, outputs, inputs])?;
                    self.weights.extend((0..experts).map(|expert| {
                        let name = format!("{}.mlp.experts.{expert}.{part}_proj.weight", block.original);
                        (name, Stored { shape: vec![outputs, inputs], ..stack.rows(expert, 1) })
                    }));
                }
                self.linear(&block.at("ffn_gate_inp", "mlp.gate"), [experts, width])
            }
            _ => parts.into_iter().try_for_each(|(part, shape)| {
                self.linear(&block.at(&format!("ffn_{part}"), &format!("mlp.{part}_proj")), shape)
            }),
        }
    }

    fn is_gemma(&self) -> bool {
        matches!(self.family, Family::Gemma2 | Family::Gemma3)
    }

    fn norm(&mut self, module: &Module, width: usize) -> Result<()> {
        if self.family == Family::Gpt2 {
            self.rename(module, "bias", &[width], Conversion::None)?;
        }
        self.weight(module, &[width], if self.is_gemma() { Conversion::OneAdded } else { Conversion::None })
    }

    fn linear(&mut self, module: &Module, shape: [usize; 2]) -> Result<()> {
        let conversion = if self.family == Family::Gpt2 { Conversion::Transposed } else { Conversion::None };
        self.converted_linear(module, shape, conversion)
    }

    fn converted_linear(&mut self, module: &Module, shape: [usize; 2], conversion: Conversion) -> Result<()> {
        let may_have_bias = match self.family {
            Family::Gpt2 | Family::Llama => true,
            Family::Qwen2 => ["attn_q", "attn_k", "attn_v"].iter().any(|name| module.stored.ends_with(name)),
            _ => false,
        };
        if may_have_bias && self.tensors.has(&format!("{}.bias", module.stored)) {
            let of_rows = if conversion == Conversion::Transposed { Conversion::None } else { conversion };
            self.rename(module, "bias", &shape[..1], of_rows)?;
        }
        self.weight(module, &shape, conversion)
    }

    fn weight(&mut self, module: &Module, shape: &[usize], conversion: Conversion) -> Result<()> {
        self.rename(module, "weight", shape, conversion)
    }

    fn rename(&mut self, module: &Module, kind: &str, shape: &[usize], conversion: Conversion) -> Result<()> {
        let tensor = self.tensors.take(&format!("{}.{kind}", module.stored), shape)?;
        self.weights.insert(format!("{}.{kind}", module.original), Stored { conversion, ..tensor });
        Ok(())
    }
}
