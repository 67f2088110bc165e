//! Renders 60 frames a second while it loads and answers on the same device, and measures them:
//! `cargo run --release --example frames -- MODEL [BUDGET_MS]`. It draws to a texture, so it needs no window.

use std::time::{Duration, Instant};

use keel_engine::{LoadOptions, Message, Model, Request, SharedDevice, wgpu};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const FRAME: Duration = Duration::from_micros(16_667);
const FORMAT: wgpu::TextureFormat = wgpu::TextureFormat::Rgba8Unorm;

fn main() -> Result<()> {
    let path = std::env::args().nth(1).ok_or("give the path of a model")?;
    let budget = std::env::args().nth(2).map(|text| text.parse().map(Duration::from_millis)).transpose()?;
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let required_features = adapter.features() & (wgpu::Features::SUBGROUP | wgpu::Features::SHADER_F16);
    let wanted = wgpu::DeviceDescriptor { required_features, ..Default::default() };
    let (device, queue) = pollster::block_on(adapter.request_device(&wanted))?;
    let scene = Scene::new(&device, &queue);
    let mut frames = 0..60;
    scene.render_until("alone", || Ok(frames.next().is_none().then_some(())))?;

    let mut options = LoadOptions::default();
    let shared = SharedDevice::from_wgpu_31(&adapter, &device, &queue);
    options.device.shared = Some(budget.into_iter().fold(shared, SharedDevice::with_time_budget));
    let mut pending = Model::begin_loading(path, &options)?;
    let model = scene.render_until("loading", || Ok(pending.try_take().transpose()?))?;

    let mut request = Request::chat([Message::user("Tell a story about a lighthouse.")]);
    (request.max_tokens, request.ignore_end) = (Some(64), true);
    let (mut generation, mut answer) = (model.generate(request)?, String::new());
    scene.render_until("answering", || {
        for event in generation.try_iter() {
            answer += event?.text();
        }
        Ok(generation.is_finished().then_some(()))
    })?;
    println!("{answer}\n(on {})", model.device());
    Ok(())
}

struct Scene<'a> {
    device: &'a wgpu::Device,
    queue: &'a wgpu::Queue,
    pipeline: wgpu::RenderPipeline,
    view: wgpu::TextureView,
}

impl<'a> Scene<'a> {
    fn new(device: &'a wgpu::Device, queue: &'a wgpu::Queue) -> Self {
        let module = &device.create_shader_module(wgpu::include_wgsl!("frames.wgsl"));
        let pipeline = device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
            label: None,
            layout: None,
            vertex: wgpu::VertexState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                buffers: &[],
            },
            fragment: Some(wgpu::FragmentState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                targets: &[Some(FORMAT.into())],
            }),
            primitive: Default::default(),
            depth_stencil: None,
            multisample: Default::default(),
            multiview_mask: None,
            cache: None,
        });
        let texture = device.create_texture(&wgpu::TextureDescriptor {
            label: None,
            size: wgpu::Extent3d { width: 640, height: 360, depth_or_array_layers: 1 },
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format: FORMAT,
            usage: wgpu::TextureUsages::RENDER_ATTACHMENT,
            view_formats: &[],
            texture_binding_view_dimension: None,
        });
        Self { device, queue, pipeline, view: texture.create_view(&Default::default()) }
    }

    /// Returns once the device has drawn it.
    fn render(&self, frame: u32) -> Result<()> {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        let target = wgpu::RenderPassColorAttachment {
            view: &self.view,
            depth_slice: None,
            resolve_target: None,
            ops: Default::default(),
        };
        let mut pass = encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
            color_attachments: &[Some(target)],
            ..Default::default()
        });
        pass.set_pipeline(&self.pipeline);
        pass.draw(0..3, frame..frame + 1);
        drop(pass);
        let submission_index = self.queue.submit([encoder.finish()]);
        self.device.poll(wgpu::PollType::Wait { submission_index, timeout: None })?;
        Ok(())
    }

    /// The frame loop. It runs until `update` gives something, and then prints how long its frames took.
    fn render_until<T>(&self, title: &str, mut update: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let (started, mut times) = (Instant::now(), Vec::new());
        let result = loop {
            let began = Instant::now();
            let result = update()?;
            self.render(times.len() as u32)?;
            times.push(began.elapsed());
            match result {
                Some(result) => break result,
                None => std::thread::sleep(FRAME.saturating_sub(began.elapsed())),
            }
        };
        times.sort();
        let (seconds, count) = (started.elapsed().as_secs_f64(), times.len());
        let [median, slow, slowest] = [count / 2, count * 99 / 100, count - 1].map(|at| times[at]);
        println!(
            "{title}: {seconds:.1} s at {:.1} frames a second; {median:.1?} in the median, {slow:.1?} at 99%, {slowest:.1?} at most",
            count as f64 / seconds
        );
        Ok(result)
    }
}
