//! Runs the program above the faulty driver.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use keel_engine::{DeviceOptions, doctor};

use crate::support::{Home, Server, fixture, skip, skip_for_want_of_a_gpu};

static ADAPTER: LazyLock<Option<doctor::AdapterReport>> = LazyLock::new(|| {
    let mut options = DeviceOptions::default();
    options.list = Some("gpu".into());
    doctor::list(&options).ok()?.adapters.into_iter().find(|adapter| adapter.backend == "Vulkan")
});

pub struct Rig {
    pub home: Home,
}

impl Rig {
    pub fn new() -> Option<Self> {
        if ADAPTER.is_none() {
            skip_for_want_of_a_gpu();
        }
        ADAPTER.is_some().then(|| Self { home: Home::new() })
    }

    /// For an adapter that has every capability.
    pub fn with_matrices() -> Option<Self> {
        let has_them = (ADAPTER.iter().flat_map(|adapter| &adapter.matrices))
            .any(|matrix| matrix.shape.starts_with("8x8x8") && matrix.obstacle.is_none());
        if !has_them {
            skip("the Vulkan adapter has no 8x8 matrices");
        }
        Self::new().filter(|_| has_them)
    }

    pub fn keel(&self, device: &str) -> Command {
        let plain = self.home.keel();
        let mut command = Command::new(fixture("../faulty_driver/with"));
        command
            .env(
                "KEEL_FAULTY_LIBRARY",
                std::env::current_exe().unwrap().with_file_name("libfaulty_driver.so"),
            )
            .arg(self.home.0.path())
            .arg(plain.get_program())
            .current_dir(plain.get_current_dir().unwrap());
        for (name, value) in plain.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command.env("KEEL_DEVICE", device).stdin(std::process::Stdio::null());
        command
    }

    pub fn serve(&self, device: &str, settings: &[(&str, &str)]) -> Server {
        Server::from(self.keel(device).args(["serve", "llama.gguf"]).envs(settings.iter().copied()))
    }

    /// Starts the driver's counters and its log afresh.
    pub fn arm(&self, fault: &str) {
        for name in ["fault", "chances", "log"] {
            fs::write(self.home.0.path().join(name), "").unwrap();
        }
        fs::write(self.home.0.path().join("fault"), fault).unwrap();
    }

    pub fn log(&self) -> Vec<String> {
        fs::read_to_string(self.home.0.path().join("log"))
            .unwrap_or_default()
            .lines()
            .map(String::from)
            .collect()
    }

    pub fn has_struck(&self) -> bool {
        self.log().iter().any(|line| line != "loaded")
    }
}
