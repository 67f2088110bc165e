//! Tests of the library, the program and the server, as their users meet them.

mod answers;
mod bad_files;
mod command_line;
mod download;
#[cfg(target_os = "linux")]
mod faulty_driver;
mod model_files;
mod ollama;
mod openai;
#[cfg(target_os = "linux")]
mod supervision;
mod support;
