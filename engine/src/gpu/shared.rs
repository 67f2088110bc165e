//! An application's own device, which Keel borrows instead of opening one.

use std::time::Duration;

use keel_core::Fault;

use super::adapter::{AdapterInfo, Api, describe, features_for, with_room_in};
use super::context::Context;
use super::errors::Scopes;
use crate::graph::Heartbeat;

/// A device that the application opened, for [`DeviceOptions::shared`](crate::DeviceOptions::shared).
///
/// Keel uses the features and limits that the device was opened with, and leaves its error handler
/// and its device-lost callback alone. It cannot reopen the device if that is lost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SharedDevice {
    pub(crate) adapter: wgpu::Adapter,
    pub(super) device: wgpu::Device,
    pub(super) queue: wgpu::Queue,
    pub(crate) time_budget: Option<Duration>,
}

impl SharedDevice {
    /// From the types of wgpu 31, which is [`keel_engine::wgpu`](crate::wgpu). The device needs at least WebGPU's default limits.
    pub fn from_wgpu_31(adapter: &wgpu::Adapter, device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        Self { adapter: adapter.clone(), device: device.clone(), queue: queue.clone(), time_budget: None }
    }

    /// Has a loaded model cut its steps into submissions that should each take this long, and send one at a time, so
    /// that the application's frames wait no longer. A quarter of a frame's time suits most. Less slows answers more.
    ///
    /// Times are estimated from the latest steps, and one matrix times one token is never cut.
    #[must_use]
    pub fn with_time_budget(self, budget: Duration) -> Self {
        Self { time_budget: Some(budget), ..self }
    }

    /// Its adapter if that is one of `api`'s, with only the capabilities that the device has turned on.
    pub(crate) fn adapters(&self, api: Api) -> Vec<(AdapterInfo, wgpu::Adapter)> {
        let mut info = describe(api, 0, &self.adapter);
        let is_on = |capability: &_| self.device.features().contains(features_for(*capability));
        info.advertised =
            (info.advertised & with_room_in(&self.device.limits())).iter().filter(is_on).collect();
        let is_ours = api.backends().contains(self.adapter.get_info().backend.into());
        Vec::from_iter(is_ours.then(|| (info, self.adapter.clone())))
    }

    pub(crate) fn context(&self, timeout: Duration, heartbeat: Heartbeat) -> Context {
        let mut context =
            Context::borrow(&self.adapter, self.device.clone(), self.queue.clone(), timeout, heartbeat);
        context.time_budget = self.time_budget;
        context
    }

    /// Keeps the errors of `work`, which runs on this thread, from the application's handler.
    pub(crate) async fn watch<T>(&self, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        let scopes = Scopes::push(&self.device);
        let result = work.await;
        scopes.pop().await.and(result)
    }
}
