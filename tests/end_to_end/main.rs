//! Tests of the library, the program and the server, as their users meet them.

#[cfg(target_os = "linux")]
mod abuse;
mod agents;
mod answers;
mod anthropic;
mod applications;
mod architectures;
mod bad_files;
mod command_line;
mod context;
mod conversations;
mod damage;
mod doctor;
mod download;
mod drafts;
mod exactness;
mod families;
#[cfg(target_os = "linux")]
mod faulty_driver;
mod hub;
mod hybrids;
mod image_requests;
mod images;
mod imports;
mod keeping;
#[cfg(target_os = "linux")]
mod limits;
mod llama_server;
mod loading;
mod long_context;
mod model_files;
mod ollama;
mod openai;
mod operations;
mod real_model;
mod released;
mod replies;
#[cfg(unix)]
mod report;
mod rig;
mod scoring;
mod scripted;
mod secrets;
mod store;
mod stored_responses;
#[cfg(target_os = "linux")]
mod supervision;
mod support;
mod user_text;
mod vectors;
