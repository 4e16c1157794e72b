mod bad_files;
mod bad_runs;
mod build;
mod changed_files;
mod classical;
mod control_flow;
mod edge_cases;
mod external_data;
mod interface;
mod mutation;
mod operators;
mod padding;
#[path = "../../src/file/proto.rs"]
#[allow(dead_code)]
mod proto;
mod quantized_layers;
mod resources;
mod specialised_operators;
mod strings;
mod unusual_models;
