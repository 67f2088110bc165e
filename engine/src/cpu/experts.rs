//! A mixture of experts. A token's routes are its weights, and then the numbers of its experts.

use rayon::prelude::*;

use super::vectors::activated;
use crate::format::Matrix;
use crate::graph::{Activation, Gating, Groups, Routing};

pub(super) type Product<'a> = &'a (dyn Fn(&[f32], &[Matrix], &mut [f32]) + Sync);

/// Routes one token. Gives the least gap between two rounded numbers that decided its experts or their order.
pub(super) fn route(
    scores: &[f32],
    Routing { experts, used, normalised }: Routing,
    gating: &Gating,
    routes: &mut [f32],
) -> f32 {
    let scores = &scores[..experts];
    let highest = scores.iter().copied().fold(f32::MIN, f32::max);
    let share = |&score: &f32| {
        if gating.is_sigmoid { activated(Activation::Sigmoid, score) } else { (score - highest).exp() }
    };
    let shares: Vec<f32> = scores.iter().map(share).collect();
    let total = if gating.is_sigmoid { 1.0 } else { shares.iter().sum() };
    let biased = |expert: usize| shares[expert] / total + gating.bias_and_scale(expert)[0];
    let mut merits: Vec<f32> =
        if gating.ranks_shares() { (0..experts).map(biased).collect() } else { scores.into() };
    let mut margin = f32::INFINITY;
    if let Some(Groups { count, used, leaders }) = gating.groups {
        let merit = |group: &[f32]| best_first(group)[..leaders].iter().map(|&at| group[at]).sum();
        let of_groups: Vec<f32> = merits.chunks(experts / count).map(merit).collect();
        let ranked = best_first(&of_groups);
        margin = least_gap(&of_groups, &ranked[used - 1..], 1);
        ranked[used..]
            .iter()
            .for_each(|group| merits[group * (experts / count)..][..experts / count].fill(f32::MIN));
    }
    let ranked = best_first(&merits);
    let divisor = if normalised {
        ranked[..used].iter().map(|&expert| shares[expert]).sum::<f32>() + 1e-20
    } else {
        total
    };
    // A score that is not finite must show in the result.
    let divisor = if scores.iter().all(|score| score.is_finite()) { divisor } else { f32::NAN };
    for (rank, &expert) in ranked[..used].iter().enumerate() {
        routes[rank] = shares[expert] / divisor * gating.bias_and_scale(expert)[1];
        routes[used + rank] = expert as f32;
    }
    if gating.ranks_shares() { margin.min(least_gap(&merits, &ranked, used)) } else { f32::INFINITY }
}

fn best_first(merits: &[f32]) -> Vec<usize> {
    let mut ranked: Vec<usize> = (0..merits.len()).collect();
    ranked.sort_by(|&a, &b| merits[b].total_cmp(&merits[a]));
    ranked
}

/// After each of the first `count` that are `ranked`.
fn least_gap(merits: &[f32], ranked: &[usize], count: usize) -> f32 {
    ranked.windows(2).take(count).map(|pair| merits[pair[0]] - merits[pair[1]]).fold(f32::INFINITY, f32::min)
}

pub(super) fn add_biases(
    input: &[f32],
    routes: &[f32],
    Routing { experts, used, .. }: Routing,
    biases: &[f32],
    output: &mut [f32],
) {
    let width = biases.len() / experts;
    let chosen = routes.chunks(2 * used).flat_map(|routes| &routes[used..]);
    for ((output, input), &expert) in output.chunks_mut(width).zip(input.chunks(width)).zip(chosen) {
        let bias = &biases[(expert as usize).min(experts - 1) * width..][..width];
        super::vectors::pairwise(input, bias, output, |value, bias| value + bias);
    }
}

/// Takes all the routes of an expert together, so that its weights are read once. Experts are small, so threads take
/// whole ones while there are enough.
pub(super) fn multiply(
    input: &[f32],
    routes: &[f32],
    weights: &[Vec<Matrix>],
    Routing { used, .. }: Routing,
    product: Product<'_>,
    output: &mut [f32],
) {
    let chosen = routes.chunks(2 * used).flat_map(|routes| &routes[used..]);
    let mut members: Vec<(usize, usize)> = chosen.map(|&expert| expert as usize).zip(0..).collect();
    members.sort_unstable();
    let columns = weights[0][0].columns;
    let width = output.len() / members.len();
    let routes_per_input = members.len() / (input.len() / columns);
    let of_expert = |members: &[(usize, usize)]| {
        let vector = |&(_, route): &(usize, usize)| &input[route / routes_per_input * columns..][..columns];
        let mut results = vec![0.0; members.len() * width];
        product(
            &members.iter().map(vector).collect::<Vec<_>>().concat(),
            &weights[members[0].0],
            &mut results,
        );
        results
    };
    let experts: Vec<&[(usize, usize)]> = members.chunk_by(|a, b| a.0 == b.0).collect();
    let results: Vec<Vec<f32>> = experts.into_par_iter().with_max_len(1).map(of_expert).collect();
    for ((_, route), result) in members.iter().zip(results.iter().flat_map(|results| results.chunks(width))) {
        output[route * width..][..width].copy_from_slice(result);
    }
}

pub(super) fn combine(
    results: &[f32],
    routes: &[f32],
    Routing { used, .. }: Routing,
    width: usize,
    output: &mut [f32],
) {
    output.fill(0.0);
    for (route, result) in results.chunks(width).enumerate() {
        let weight = routes[route / used * 2 * used + route % used];
        output[route / used * width..].iter_mut().zip(result).for_each(|(sum, value)| *sum += weight * value);
    }
}
