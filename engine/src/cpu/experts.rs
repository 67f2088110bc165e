//! A mixture of experts. A token's routes are its weights, and then the numbers of its experts.

use crate::format::Matrix;
use crate::graph::Routing;

pub(super) type Product<'a> = &'a dyn Fn(&[f32], &[Matrix], &mut [f32]);

pub(super) fn route(scores: &[f32], Routing { experts, used, normalised }: Routing, routes: &mut [f32]) {
    for (scores, routes) in scores.chunks(experts).zip(routes.chunks_mut(2 * used)) {
        let mut ranked: Vec<usize> = (0..experts).collect();
        ranked.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let weight = |&expert: &usize| (scores[expert] - scores[ranked[0]]).exp();
        let total: f32 = ranked[..if normalised { used } else { experts }].iter().map(weight).sum();
        // A score that is not finite must show in the result.
        let total = if scores.iter().all(|score| score.is_finite()) { total } else { f32::NAN };
        for (rank, expert) in ranked[..used].iter().enumerate() {
            (routes[rank], routes[used + rank]) = (weight(expert) / total, *expert as f32);
        }
    }
}

/// Takes all the routes of an expert together, so that its weights are read once.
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
    for members in members.chunk_by(|a, b| a.0 == b.0) {
        let vector = |&(_, route): &(usize, usize)| &input[route / routes_per_input * columns..][..columns];
        let mut results = vec![0.0; members.len() * width];
        product(
            &members.iter().map(vector).collect::<Vec<_>>().concat(),
            &weights[members[0].0],
            &mut results,
        );
        for ((_, route), result) in members.iter().zip(results.chunks(width)) {
            output[route * width..][..width].copy_from_slice(result);
        }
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
