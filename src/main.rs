/// It replaces `malloc` too, so librdkafka's allocation for each record is as cheap as ours.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    kreplay::cli::main(&kreplay::sink::Sinks::default())
}
