use super::*;

/// Token 3 is a colon, and the others are letters.
struct Letters;

impl Spelling for Letters {
    fn piece(&self, token: u32) -> &[u8] {
        b"abc:".get(token as usize..token as usize + 1).unwrap_or(b"?")
    }
}

fn sampler(settings: Sampling, entropy: u64) -> Sampler {
    Sampler::new(settings, entropy, Arc::new(Letters))
}

const PROBABILITIES: [f32; 4] = [0.1, 0.4, 0.2, 0.3];

fn assert_draws(change: impl Fn(&mut Sampling), history: &[u32], expected: [f32; 4]) {
    let mut settings =
        Sampling { temperature: 1.0, top_k: 0, top_p: 1.0, seed: Some(1), ..Sampling::default() };
    change(&mut settings);
    let (mut sampler, mut masses) = (sampler(settings, 0), [0.0f32; 4]);
    let logits = Prediction { best: 1, logits: PROBABILITIES.map(f32::ln).into(), ..Prediction::default() };
    (0..20_000).for_each(|_| masses[sampler.sample(&logits, history) as usize] += 1.0 / 20_000.0);
    let total: f32 = expected.iter().sum();
    for (mass, weight) in masses.iter().zip(expected) {
        let close = (mass - weight / total).abs() < 0.015 && (weight > 0.0 || *mass == 0.0);
        assert!(close, "drew {masses:?}, expected {expected:?}");
    }
}

#[test]
fn draws_follow_the_distribution_and_its_temperature() {
    assert_draws(|_| {}, &[], PROBABILITIES);
    assert_draws(|s| s.temperature = 0.5, &[], [0.01, 0.16, 0.04, 0.09]);
    assert_draws(|s| s.temperature = 0.0, &[], [0.0, 1.0, 0.0, 0.0]);
    assert_draws(|s| s.temperature = 1e-40, &[], [0.0, 1.0, 0.0, 0.0]);
}

#[test]
fn filters_cut_the_tail_before_temperature_applies() {
    assert_draws(|s| s.top_k = 2, &[], [0.0, 0.4, 0.0, 0.3]);
    assert_draws(|s| s.top_p = 0.75, &[], [0.0, 0.4, 0.2, 0.3]);
    assert_draws(|s| s.top_p = 0.0, &[], [0.0, 1.0, 0.0, 0.0]);
    assert_draws(|s| s.min_p = 0.6, &[], [0.0, 0.4, 0.0, 0.3]);
    // The entropy is 1.28, and the surprises are 2.30, 0.92, 1.61 and 1.20.
    assert_draws(|s| s.typical_p = 0.4, &[], [0.0, 0.0, 0.2, 0.3]);
    assert_draws(|s| s.logit_bias = vec![(1, -100.0), (0, 3f32.ln())], &[], [0.3, 0.0, 0.2, 0.3]);
    assert_draws(|s| s.min_p = 1.0, &[], [0.0, 1.0, 0.0, 0.0]);
    assert_draws(|s| (s.top_p, s.temperature) = (0.65, 1e6), &[], [0.0, 1.0, 0.0, 1.0]);
}

#[test]
fn the_candidates_that_are_asked_for_give_the_same_draws_as_all_logits() {
    let (mut random, mut shortened) = (fastrand::Rng::with_seed(1), 0);
    for seed in 0..2000 {
        let logits: Vec<f32> = (0..300).map(|token| 3.0 - token as f32 / 30.0 * random.f32()).collect();
        let settings = Sampling {
            logit_bias: (0..random.usize(..3))
                .map(|_| (random.u32(..300), 2.0 - 9.0 * random.f32()))
                .collect(),
            penalty_window: random.usize(..100),
            repeat_penalty: [1.0, 1.5, 0.5][random.usize(..3)],
            presence_penalty: [0.0, 4.0, -4.0][random.usize(..3)],
            top_k: random.usize(..50),
            seed: Some(seed),
            ..Sampling::default()
        };
        let [mut lean, mut full] = [settings.clone(), settings].map(|settings| sampler(settings, 0));
        let Readback::Candidates(count) = lean.readback() else { continue };
        let few = Prediction::of_candidates(0, (0..).zip(logits.iter().copied()).collect(), count);
        let all = Prediction { logits, ..Prediction::default() };
        let mut history = Vec::new();
        for _ in 0..80 {
            history.push(lean.sample(&few, &history));
            assert_eq!(history.last(), Some(&full.sample(&all, &history[..history.len() - 1])));
        }
        shortened += 1;
    }
    assert!(shortened > 400, "{shortened}");
    assert_eq!(sampler(Sampling::default(), 0).readback(), Readback::Candidates(40));
}

#[test]
fn a_draw_made_a_token_ahead_gives_the_samplers_own_token() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut sampler = sampler(Sampling { min_p: 0.1, ..Sampling::default() }, 7);
    let mut draw = sampler.draw_ahead(0).unwrap();
    for _ in 0..500 {
        let next = sampler.draw_ahead(1).unwrap();
        let logits: Vec<f32> = (0..100).map(|_| 4.0 * random.f32()).collect();
        let drawn = draw.among(&logits);
        assert_eq!(sampler.sample(&Prediction { logits, ..Prediction::default() }, &[]), drawn);
        draw = next;
    }
}

#[test]
fn penalties_count_tokens_in_the_window() {
    let half = std::f32::consts::LN_2;
    assert_draws(|s| s.repeat_penalty = 2.0, &[1, 1], [0.1, 0.16, 0.2, 0.3]);
    assert_draws(|s| s.presence_penalty = half, &[1, 1, 2], [0.1, 0.2, 0.1, 0.3]);
    assert_draws(|s| s.frequency_penalty = half, &[1, 1, 2], [0.1, 0.1, 0.1, 0.3]);
    assert_draws(|s| (s.frequency_penalty, s.penalty_window) = (half, 1), &[1, 1, 2], [0.1, 0.4, 0.1, 0.3]);
    assert_draws(|s| s.frequency_penalty = f32::MIN, &[2, 2], [0.0, 0.0, 1.0, 0.0]);
}

#[test]
fn xtc_leaves_the_least_likely_of_the_top_choices() {
    assert_draws(|s| (s.xtc_probability, s.xtc_threshold) = (1.0, 0.25), &[], [0.1, 0.0, 0.2, 0.3]);
    assert_draws(|s| (s.xtc_probability, s.xtc_threshold) = (1.0, 0.35), &[], PROBABILITIES);
    // Half of the draws are among 0.1 and 0.2 alone.
    let mixed = [0.1 + 1.0 / 3.0, 0.4, 0.2 + 2.0 / 3.0, 0.3];
    assert_draws(|s| (s.xtc_probability, s.xtc_threshold) = (0.5, 0.15), &[], mixed);
    assert_draws(
        |s| (s.xtc_probability, s.xtc_threshold, s.temperature) = (1.0, 0.15, 0.0),
        &[],
        [0.0, 0.0, 1.0, 0.0],
    );
}

#[test]
fn dry_penalises_by_the_length_of_the_run_since_a_breaker() {
    let dry = |s: &mut Sampling| (s.dry.multiplier, s.dry.base) = (std::f32::consts::LN_2, 2.0);
    assert_draws(dry, &[0, 2, 1, 0, 2], [0.1, 0.2, 0.2, 0.3]);
    assert_draws(dry, &[0, 0, 2, 1, 0, 0, 2], [0.1, 0.1, 0.2, 0.3]);
    assert_draws(dry, &[0, 2, 1, 2], PROBABILITIES);
    assert_draws(dry, &[3, 0, 2, 1, 3, 0, 2], [0.1, 0.2, 0.2, 0.3]);
    assert_draws(dry, &[0, 2, 3, 0, 2], PROBABILITIES);
    let with = |change: fn(&mut Dry)| move |s: &mut Sampling| (dry(s), change(&mut s.dry)).0;
    assert_draws(with(|dry| dry.window = 4), &[0, 2, 1, 0, 2], PROBABILITIES);
    assert_draws(with(|dry| dry.breakers = vec!["ba".into()]), &[0, 2, 1, 0, 2], PROBABILITIES);
    assert_draws(dry, &[1; 400], [0.1, 0.0, 0.2, 0.3]);
}

#[test]
fn the_other_stages_follow_their_formulas_in_the_order_given() {
    // The logits' deviation is 0.52, and they are 1.39, 0, 0.69 and 0.29 below the largest.
    assert_draws(|s| s.top_n_sigma = 1.0, &[], [0.0, 0.4, 0.0, 0.3]);
    // The entropy is 0.923 of the most, so the temperature is 1.846.
    assert_draws(|s| s.dynatemp_range = 1.0, &[], PROBABILITIES.map(|odds| odds.powf(1.0 / 1.846)));
    let cooled_first = |s: &mut Sampling| {
        (s.temperature, s.min_p, s.top_k, s.order) = (0.5, 0.4, 1, vec![Stage::Temperature, Stage::MinP]);
    };
    assert_draws(cooled_first, &[], [0.0, 0.16, 0.0, 0.09]);
}

#[test]
fn mirostat_holds_the_surprise_near_its_target() {
    let logits: Vec<f32> = (1..2000).map(|rank| -1.1 * (rank as f32).ln()).collect();
    let prediction = Prediction { logits, ..Prediction::default() };
    for (fits_zipf, tau) in [(true, 2.0), (false, 2.0), (true, 5.0), (false, 5.0)] {
        let mirostat = Some(Mirostat { fits_zipf, tau, ..Mirostat::default() });
        let mut sampler = sampler(Sampling { mirostat, temperature: 1.0, ..Sampling::default() }, 3);
        let mut bits = || {
            let token = sampler.sample(&prediction, &[]) as usize;
            let kept = &prediction.logits[..sampler.candidates.len()];
            (kept.iter().map(|logit| logit.exp()).sum::<f32>() / kept[token].exp()).log2()
        };
        let mean = (0..500).map(|_| bits()).sum::<f32>() / 500.0;
        assert!((mean - tau).abs() < 0.2, "{mean} is not {tau}");
    }
}
