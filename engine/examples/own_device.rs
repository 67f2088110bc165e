//! Runs on a device that the application opened: `cargo run --release --example own_device -- MODEL`

use keel_engine::{LoadOptions, Message, Model, Request, SharedDevice, wgpu};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("give the path of a model")?;
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    // Keel is faster with these, and needs none of them.
    let required_features = adapter.features() & (wgpu::Features::SUBGROUP | wgpu::Features::SHADER_F16);
    let wanted = wgpu::DeviceDescriptor { required_features, ..Default::default() };
    let (device, queue) = pollster::block_on(adapter.request_device(&wanted))?;

    let mut options = LoadOptions::default();
    options.device.shared = Some(SharedDevice::from_wgpu_31(&adapter, &device, &queue));
    let model = Model::load_with(path, &options)?;
    let mut request = Request::chat([Message::user("Name three colours.")]);
    request.max_tokens = Some(40);
    println!("{}\n(on {})", model.generate(request)?.into_text()?, model.device());
    Ok(())
}
