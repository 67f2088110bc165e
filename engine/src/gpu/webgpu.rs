//! A browser's adapter, and what the browser tells of it that wgpu does not pass on.

use js_sys::{Function, Object, Promise, Reflect};
use keel_shaders::Capabilities;
use wasm_bindgen::{JsCast, JsValue};
use wasm_bindgen_futures::JsFuture;

use super::adapter::{AdapterInfo, Api, describe};

/// The extensions of WGSL that a capability's kernels use besides its own feature.
const EXTENSIONS: [(Capabilities, &str); 2] =
    [(Capabilities::DOT, "packed_4x8_integer_dot_product"), (Capabilities::SUBGROUPS, "subgroup_id")];

/// A browser offers one: that which is fastest, where there is a choice.
pub(crate) async fn adapters(api: Api) -> Vec<(AdapterInfo, wgpu::Adapter)> {
    let navigator = property(&js_sys::global(), "navigator");
    let gpu = property(&navigator, "gpu");
    let Some(named) = names(&gpu).await else { return Vec::new() };
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    let power_preference = wgpu::PowerPreference::HighPerformance;
    let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
    let Ok(adapter) = instance.request_adapter(&options).await else { return Vec::new() };

    let mut info = describe(api, 0, &adapter);
    if info.name.is_empty() {
        info.name = if named.is_empty() { "An unnamed GPU".into() } else { named };
    }
    // The compiler comes with the browser, and verdicts must not outlast that.
    info.driver = property(&navigator, "userAgent").as_string().unwrap_or_default();
    let language = property(&gpu, "wgslLanguageFeatures");
    for (capability, extension) in EXTENSIONS {
        if call(&language, "has", &extension.into()).is_none_or(|has| has.is_falsy()) {
            info.advertised -= capability;
        }
    }
    vec![(info, adapter)]
}

/// The adapter's vendor and architecture, since most browsers keep its name to themselves. None if there is no adapter.
async fn names(gpu: &JsValue) -> Option<String> {
    let options = Object::new();
    Reflect::set(&options, &"powerPreference".into(), &"high-performance".into()).ok()?;
    let asked: Promise = call(gpu, "requestAdapter", &options)?.dyn_into().ok()?;
    let info = property(&JsFuture::from(asked).await.ok().filter(JsValue::is_truthy)?, "info");
    let words = ["vendor", "architecture"].map(|name| property(&info, name).as_string().unwrap_or_default());
    Some(words.join(" ").trim().into())
}

fn property(object: &JsValue, name: &str) -> JsValue {
    Reflect::get(object, &name.into()).unwrap_or(JsValue::UNDEFINED)
}

fn call(object: &JsValue, method: &str, argument: &JsValue) -> Option<JsValue> {
    property(object, method).dyn_into::<Function>().ok()?.call1(object, argument).ok()
}
