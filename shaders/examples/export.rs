//! Hands the kernels to the compilers that `tests/compilers/gate.py` and `benches/counts.py` run.
//!
//! `export` prints a line of JSON for each module that a model can ask for.
//! `export describe` does so with the variant's properties, in order of preference.
//! `export LANGUAGE FOLDER LABEL...` writes those modules into the folder, each under its label.

#[path = "../tests/translate/backends.rs"]
mod backends;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

use backends::{Result, parse, to_hlsl, to_spirv};
use keel_shaders::{
    CacheFormat, INSTRUMENTS, Kernel, PREPARATIONS, Specialization, VARIANTS, Variant, decoders, layout,
};
use naga::back::hlsl::ShaderModel;

const HEAD_SIZES: [u32; 5] = [64, 80, 128, 256, 512];

/// Each with the end of its label.
fn specializations(variant: &Variant) -> Vec<(String, Specialization)> {
    let mut all = vec![(String::new(), Specialization::None)];
    for decoder in decoders() {
        all.push((format!("-{decoder}"), Specialization::Weights { decoder, routed: false }));
        all.push((format!("-{decoder}-experts"), Specialization::Weights { decoder, routed: true }));
    }
    // Only attention for decode takes several heads together.
    let max_together =
        if variant.kernel == Kernel::Attention { layout::MAX_HEADS_TOGETHER as u32 } else { 1 };
    for (together, size) in (1..=max_together).flat_map(|together| HEAD_SIZES.map(|size| (together, size))) {
        for cache in [CacheFormat::F16, CacheFormat::Q8, CacheFormat::F32] {
            let label = format!("-{together}x{size}-{cache:?}").to_lowercase();
            let heads = |biased| Specialization::Heads { size, together, cache, biased };
            all.push((label.clone(), heads(false)));
            // The models that have sinks or biases all have heads of this size.
            all.extend((size == 64).then(|| (label + "-biased", heads(true))));
        }
    }
    // Latent attention's, in the groups that DeepSeek and GLM have.
    for together in if max_together > 1 { vec![5, 8] } else { vec![1] } {
        let latent = Specialization::Heads { size: 576, together, cache: CacheFormat::F16, biased: false };
        all.push((format!("-{together}x576-f16"), latent));
    }
    all.retain(|(_, specialization)| variant.serves(*specialization));
    all
}

fn translate(variant: &Variant, specialization: Specialization, language: &str) -> Result<Vec<u8>> {
    if language == "wgsl" {
        return Ok(variant.standard_wgsl(specialization)?.into());
    }
    let (module, info) = parse(&variant.wgsl(specialization)?, variant.needs)?;
    Ok(match language {
        "hlsl5.1" => to_hlsl(&module, &info, ShaderModel::V5_1)?.into(),
        "hlsl6.4" => to_hlsl(&module, &info, ShaderModel::V6_4)?.into(),
        "spirv1.0" => bytemuck::cast_slice(&to_spirv(&module, &info, (1, 0))?).into(),
        "spirv1.6" => bytemuck::cast_slice(&to_spirv(&module, &info, (1, 6))?).into(),
        _ => return Err(format!("there is no language {language:?}").into()),
    })
}

fn description(variant: &Variant, label: &str) -> String {
    let Variant { name, kernel, suits, tile, needs, .. } = variant;
    let capabilities: Vec<_> = needs.iter_names().map(|(name, _)| name).collect();
    let fields = [
        format!(r#""label": {label:?}, "variant": {name:?}, "kernel": "{kernel:?}", "suits": "{suits:?}""#),
        format!(r#""capabilities": {capabilities:?}, "rounding": "{:?}""#, variant.rounding()),
        format!(r#""width": {}, "tokens": {}"#, tile.width, tile.tokens),
    ];
    format!("{{{}}}", fields.join(", "))
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    for variant in VARIANTS.iter().chain(PREPARATIONS).chain(INSTRUMENTS) {
        for (suffix, specialization) in specializations(variant) {
            let label = format!("{}{suffix}", variant.name);
            match &arguments[..] {
                [language, folder, labels @ ..] if labels.contains(&label) => {
                    let translated = translate(variant, specialization, language);
                    std::fs::write(
                        Path::new(folder).join(&label),
                        translated.map_err(|error| format!("{label}: {error}"))?,
                    )?;
                }
                [] => {
                    let source = variant.standard_wgsl(specialization)?;
                    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(source);
                    println!(
                        r#"{{"label": {label:?}, "needs": {:?}, "hash": "{hash:x}"}}"#,
                        variant.needs.names()
                    );
                }
                [word] if word == "describe" => println!("{}", description(variant, &label)),
                _ => {}
            }
        }
    }
    Ok(())
}
