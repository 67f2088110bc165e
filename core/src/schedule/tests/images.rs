//! Sequences with images, on the toy device.

use super::rig::{Checker, Rig};
use crate::{CacheLayout, ImageToken, ImageTraits, Tile};

const FULL: CacheLayout = CacheLayout { has_full: true, window: None, has_state: false };
const PLAIN: ImageTraits = ImageTraits { width: 1, longest: 90, has_axes: false, is_two_way: [false; 2] };
const GRIDS: [[usize; 2]; 4] = [[9, 10], [9, 10], [1, 1], [7, 3]];

/// Each of these images after so many tokens of text, and then a few more.
fn ask(rig: &mut Rig, images: &[(usize, u8)], left: usize) {
    let (mut prompt, mut tiles) = (Vec::new(), Vec::new());
    for (tile, &(text, image)) in images.iter().enumerate() {
        let grid = GRIDS[usize::from(image)];
        prompt.extend(std::iter::repeat_n(1, text));
        prompt.extend((0..grid[0] * grid[1]).map(|index| ImageToken { tile, index }.id()));
        tiles.push(Tile { digest: [image; 32], grid, pixels: Default::default() });
    }
    prompt.extend([2, 1, 1]);
    rig.core.add(prompt, Checker { tiles, speculates: left > 9, ..rig.checker(left) });
}

#[test]
fn every_token_reads_its_own_images_whatever_else_happens() {
    let layouts = [FULL, CacheLayout { window: Some(40), ..FULL }, CacheLayout { has_state: true, ..FULL }];
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let layout = layouts[seed as usize % 3];
        let is_two_way = [!layout.has_state && random.bool(); 2];
        let mut rig = Rig::new(layout, [random.usize(1..8), 12], random.usize(1..150), random.usize(1..5))
            .with_images(ImageTraits { has_axes: random.bool(), is_two_way, ..PLAIN });
        rig.limits.queues_steps = random.bool();
        (rig.mishaps, rig.random) = (Some(15), random.fork());
        let mut added = 0;
        for step in 0.. {
            assert!(step < 100_000, "seed {seed} made no progress");
            if added < 12 && random.u8(..8) == 0 {
                let images: Vec<_> =
                    (0..random.usize(..4)).map(|_| ([1, 3, 60][random.usize(..3)], random.u8(..4))).collect();
                ask(&mut rig, &images, random.usize(1..80));
                added += 1;
            }
            if !rig.step() && added == 12 {
                break;
            }
        }
        assert_eq!(rig.outcomes.take().iter().flatten().count(), 12, "seed {seed}");
    }
}

#[test]
fn an_image_is_encoded_once_and_its_pages_serve_no_other() {
    let mut rig = Rig::new(FULL, [12, 12], 500, 2).with_images(PLAIN);
    // The last of its tokens are in no full page, so a second question needs their vectors again.
    for (image, computed, encodings) in [(0, 94, 1), (0, 30, 1), (1, 94, 2), (0, 30, 2)] {
        ask(&mut rig, &[(1, image)], 1);
        assert_eq!((rig.finish(), rig.encodings.len()), (vec![computed], encodings));
    }
}

#[test]
fn an_answer_goes_on_between_the_tiles_of_another() {
    let mut rig = Rig::new(FULL, [12, 12], 500, 2).with_images(PLAIN);
    ask(&mut rig, &[], 9);
    rig.step();
    ask(&mut rig, &[(1, 0), (1, 1), (1, 2)], 1);
    rig.finish();
    assert_eq!(rig.encodings, [1, 2, 3]);
}
