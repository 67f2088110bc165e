//! Times dispatches by the device's own clock.

use keel_core::{Batch, Fault, FaultKind};
use keel_shaders::Variant;
use wgpu::BufferUsages;

use super::context::Access;
use super::dispatch::Launch;
use super::passes::Passes;
use super::split::AttentionSplit;
use super::{Choices, Requirement};
use crate::graph::Ceilings;

/// Dispatches in one submission: few, so that it stays short.
const TOGETHER: usize = 8;

impl Passes {
    /// The seconds that each launch takes, in a pass of its own.
    pub(super) async fn time(&mut self, launches: &[Launch<'_>]) -> Result<Vec<f64>, Fault> {
        let context = self.context.clone();
        if !context.device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            return Err(Fault::new(FaultKind::Permanent, "the adapter has no timestamps to profile with"));
        }
        let most = 2 * (TOGETHER + 1);
        let ty = wgpu::QueryType::Timestamp;
        let queries = context.device.create_query_set(&wgpu::QuerySetDescriptor {
            label: None,
            ty,
            count: most as u32,
        });
        let stamps = context.buffer(
            "the timestamps",
            8 * most,
            BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC,
        )?;
        let tick = f64::from(context.queue.get_timestamp_period()) * 1e-9;
        let mut seconds = Vec::new();
        for launches in launches.chunks(TOGETHER) {
            let mut encoder = self.encode(launches, Some(&queries));
            encoder.resolve_query_set(&queries, 0..2 * launches.len() as u32, &stamps, 0);
            self.send([encoder.finish()], launches, || ())?;
            let words = self.finish(&[], &[(stamps.clone(), 0..4 * launches.len())]).await?.vectors.concat();
            let pairs: Vec<[u64; 2]> = bytemuck::pod_collect_to_vec(&words);
            seconds.extend(pairs.iter().map(|[start, end]| end.saturating_sub(*start) as f64 * tick));
        }
        Ok(seconds)
    }

    pub(super) async fn ceilings(&mut self) -> Result<Ceilings, Fault> {
        // More than any cache holds.
        let bytes = self.context.largest_binding().min(512 << 20);
        let bindings =
            self.bind(None, &[(Access::Read, &self.context.storage("the ceilings' data", bytes)?)])?;
        let multiply_adds = if self.context.is_software() { 1 << 30 } else { 1 << 35 };
        let reading = Choices::default().variant(Requirement::CHECKSUM)?;
        let spinning = Variant::named("spin").ok_or_else(Fault::misunderstood)?;
        self.begin(&Batch::default(), &AttentionSplit::default());
        let mut least_seconds = async |variant, items: u64| {
            let pipeline = self.context.pipeline(Requirement::CHECKSUM, variant, &bindings)?;
            let grid = [(items / u64::from(variant.tile.width)) as u32, 1, 1];
            let launches = [(); 4].map(|()| Launch::new(&pipeline, &bindings, grid));
            Ok::<_, Fault>(self.time(&launches).await?.into_iter().fold(f64::MAX, f64::min))
        };
        Ok(Ceilings {
            bytes_per_second: bytes as f64 / least_seconds(reading, bytes as u64 / 16).await?,
            flops_per_second: 2.0 * multiply_adds as f64 / least_seconds(spinning, multiply_adds).await?,
        })
    }
}
