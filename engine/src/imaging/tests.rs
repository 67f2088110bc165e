//! Against what Pillow and the processors of `transformers` made.

use serde_json::Value;

use super::{Filter, Processor, Sizing, Unreadable, decode, measure};
use crate::testing::{fixture, fixture_json};

fn file(name: &str) -> Vec<u8> {
    std::fs::read(fixture("vision").join(name)).unwrap()
}

fn size(listed: &Value) -> [usize; 2] {
    serde_json::from_value(listed.clone()).unwrap()
}

fn published(family: &str) -> Processor {
    let (sizing, unit) = match family {
        "smolvlm" => (Sizing::Tiled { tile: 512, longest: 2048 }, 64),
        "gemma4" => (Sizing::Filling(280), 48),
        "mistral3" => (Sizing::Within(1540), 28),
        _ => (Sizing::Between(65_536, 16_777_216), 32),
    };
    Processor { sizing, unit, filter: Filter::Bicubic }
}

#[test]
fn each_filter_gives_pillows_bytes() {
    let listed = fixture_json("vision/resample.json");
    let source = decode(&file(listed["source"].as_str().unwrap())).unwrap();
    for case in listed["cases"].as_array().unwrap() {
        let filters = [Filter::Bilinear, Filter::Bicubic, Filter::Lanczos];
        let filter =
            filters.into_iter().find(|filter| case["filter"] == format!("{filter:?}").to_lowercase());
        let expected = decode(&file(case["expected"].as_str().unwrap())).unwrap();
        assert!(filter.unwrap().resize(&source, size(&case["size"])) == expected, "{case}");
    }
}

#[test]
fn each_family_sizes_an_image_as_its_processor_does() {
    for (family, listed) in fixture_json("vision/sizes.json").as_object().unwrap() {
        for case in listed["cases"].as_array().unwrap().iter().filter(|case| !case["resized"].is_null()) {
            let resized = &case["resized"];
            let expected = if resized[0].is_array() {
                vec![size(&resized[0]), size(&resized[1])]
            } else {
                vec![size(resized)]
            };
            assert_eq!(published(family).resizes(size(&case["size"])), expected, "{family} {case}");
        }
    }
}

#[test]
fn no_shape_gives_no_tokens_or_more_than_the_limit() {
    let mut random = fastrand::Rng::with_seed(0);
    for family in ["smolvlm", "gemma4", "mistral3", "qwen3vl"].repeat(2000) {
        let [width, height, limit] = [20, 20, 14].map(|bits| {
            let most = 1 << random.usize(..=bits);
            random.usize(1..=most)
        });
        let processor = published(family).limited_to(limit);
        let layout = processor.layout([width, height]);
        let tokens = layout.grid[0] * layout.grid[1];
        assert!((1..=processor.longest_tile()).contains(&tokens), "{family} {width} {height} {limit}");
        assert!(tokens * layout.tiles() <= limit.max(64), "{family} {width} {height} {limit}");
    }
}

#[test]
fn awkward_files_are_seen_as_a_person_sees_them() {
    let names = fixture("vision/awkward")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names: Vec<String> = names.filter(|name| !name.contains("expected")).collect();
    assert!(names.len() > 20);
    for name in names {
        let (stem, extension) = name.split_once('.').unwrap();
        let given = file(&format!("awkward/{name}"));
        let [found, expected] =
            [&given, &file(&format!("awkward/{stem}.expected.png"))].map(|file| decode(file).unwrap());
        assert_eq!(
            [measure(&given).unwrap(), [found.width, found.height]],
            [[expected.width, expected.height]; 2],
            "{name}"
        );
        // Decoders of JPEG may round differently.
        let furthest =
            found.rgb.iter().zip(&expected.rgb).map(|(found, expected)| found.abs_diff(*expected)).max();
        assert!(furthest <= Some(if extension == "jpg" { 4 } else { 1 }), "{name} is off by {furthest:?}");
    }
}

#[test]
fn a_file_that_is_cut_short_is_refused_and_no_damage_panics() {
    let mut random = fastrand::Rng::with_seed(0);
    for name in [
        "pictures/circle.jpg",
        "awkward/progressive.jpg",
        "awkward/rgba.png",
        "awkward/lossy.webp",
        "awkward/lossless.webp",
    ] {
        let whole = file(name);
        for tenths in 1..9 {
            assert!(
                matches!(
                    decode(&whole[..whole.len() * tenths / 10]),
                    Err(Unreadable::Damaged(_) | Unreadable::OtherFormat)
                ),
                "{name} {tenths}"
            );
        }
        for _ in 0..30 {
            let mut damaged = whole.clone();
            damaged[random.usize(..whole.len())] ^= 1 << random.u8(..8);
            if let Ok(found) = decode(&damaged) {
                assert_eq!(measure(&damaged).unwrap(), [found.width, found.height]);
            }
        }
    }
}

#[test]
fn a_jpeg_that_is_damaged_inside_is_refused_and_one_with_a_cameras_quirks_is_not() {
    let whole = file("pictures/circle.jpg");
    let (body, end) = whole.split_at(whole.len() - 2);
    for (damage, parts) in [
        ("cut and closed", [&whole[..5000], end, &[]]),
        ("zeroed", [&whole[..3000], &[0; 5000], &whole[8000..]]),
        ("a sector zeroed", [&whole[..5250], &[0; 512], &whole[5762..]]),
        ("a stretch lost", [&whole[..5000], &whole[6024..], &[]]),
    ] {
        assert!(matches!(decode(&parts.concat()), Err(Unreadable::Damaged(_))), "{damage}");
    }
    let scan = whole.windows(2).position(|pair| pair == [0xff, 0xda]).unwrap();
    for (quirk, parts) in [
        ("a gap between headers", [&whole[..scan], &[0; 9], &whole[scan..]]),
        ("zeros for the scan's band", [&whole[..scan + 11], &[0; 3], &whole[scan + 14..]]),
        ("padding", [body, &[0; 500], end]),
        ("stray bytes", [body, b"stray", end]),
        ("a second picture", [&whole, &whole, &[]]),
        ("a video", [&whole, &b"ftypmp42".repeat(100), &[]]),
    ] {
        assert!(decode(&parts.concat()).unwrap() == decode(&whole).unwrap(), "{quirk}");
    }
}
