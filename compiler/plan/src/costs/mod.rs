//! The numbers of the cost models.
//!
//! `snapshots/examples/costs` fits them to timed plans, and writes `h100.rs`. Those times are of launches on a cold cache.

mod h100;

pub use h100::H100;

macro_rules! costs {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// What things cost on a card. Each number is positive.
        #[derive(Clone, Debug)]
        pub struct Costs {
            $($(#[$doc])* pub $name: f64,)*
        }

        impl Costs {
            /// Each number, with its name.
            pub fn numbers(&mut self) -> Vec<(&'static str, &mut f64)> {
                vec![$((stringify!($name), &mut self.$name)),*]
            }
        }
    };
}

costs! {
    // Every plan.
    /// The microseconds that a plan takes however little it has to do.
    launch,
    /// Those that a form's next grid adds. It starts while the one before is ending.
    next_launch,
    /// Those that a repack adds.
    repack_launch,
    /// The time of a repack's bytes, over that at the card's bandwidth.
    repack_traffic,
    /// The microseconds that the kernel which merges a reduction's parts adds.
    merge_launch,
    /// The time of a sweep's parts, over that of one pass at the card's bandwidth.
    merge_traffic,

    // A `dot`'s memory traffic. Unless they say otherwise, these and the rest are cycles of a multiprocessor.
    /// The cycles in a microsecond while the tensor cores run.
    dot_clock,
    /// The time of a `dot`'s bytes, over that at the card's bandwidth.
    dot_traffic,
    /// The bytes that the L2 cache gives a multiprocessor in a cycle when all of them ask.
    l2_busy,
    /// The same when few do.
    l2_idle,
    /// From asking for a step to having it.
    step_latency,
    /// From a block's start to its first multiply.
    block_start,
    /// The accesses to the L2 cache for each sector that is stored.
    stored_sector,
    /// More for one that is stored in part.
    partial_sector,
    /// More for each line, if any sector is.
    partial_line,
    /// The microseconds that the kernel which adds up a `dot`'s splits adds.
    split_launch,
    /// The time of the splits' totals, over that at the card's bandwidth.
    split_traffic,
    /// That kernel's accesses to the L2 cache for each line that it stores.
    split_line,
    /// More for each sector that it stores in part.
    split_partial,

    // Multiplying a step.
    /// The least that a step on wgmma takes.
    wgmma_step,
    /// For each line that a loader writes while wgmma reads.
    stage_write,
    /// For each line of a patch that threads change in shared memory.
    patch_change,
    /// For each line of a patch that threads write from their registers.
    patch_write,
    /// The results for which mma multiplies a step in one cycle.
    mma_rate,
    /// How many times as long mma takes if a multiprocessor has one warpgroup.
    mma_alone,
    /// The f32 terms that fma adds in one cycle, if it had nothing to read.
    fma_rate,
    /// The share that reading columns adds to that, with one m-tile.
    fma_rows,
    /// The share that reading rows adds, with one column.
    fma_columns,
    /// How many times as long fma takes if a multiprocessor has one warpgroup.
    fma_alone,
    /// The cycles of loading that cost one of multiplying, where the same threads do both.
    shared_issue,

    // Loading a step.
    /// For each box.
    box_copy,
    /// For each of its lines.
    box_line,
    /// For each im2col copy.
    window_copy,
    /// The share that the TMA adds for lines that the tensor has only part of.
    short_line,
    /// Before threads start to change a patch.
    change_start,
    /// For each line that they transpose in place.
    transpose_line,
    /// For each instruction with which they transform one.
    transform_instruction,
    /// For each batch of blocks that threads transpose in their registers.
    transpose_burst,
    /// For each block in it.
    transpose_block,
    /// For each byte of those.
    transpose_byte,
    /// The same with more room in the L1 cache.
    lean_transpose_byte,
    /// For each gather.
    gather_start,
    /// For each of its instructions.
    gather_instruction,
    /// For each line that those touch.
    gather_line,
    /// For each sector.
    gather_sector,
    /// The share of a partly used sector that is fetched again.
    gather_waste,
    /// For each operand that is converted.
    convert_start,
    /// For each instruction that a thread spends on its elements.
    convert_work,
    /// For each packet that a thread loads for them.
    convert_packet,
    /// For each operand that is computed element by element.
    computed_start,
    /// For each of its elements.
    computed_element,
    /// For each instruction of one.
    computed_work,

    // Epilogues. But for the first, these are for each result of a thread.
    /// For each tile.
    epilogue_start,
    /// A load of a tensor as large as the output, straight into registers.
    late_load,
    /// A store from the accumulators.
    direct_store,
    /// A store of a split's total.
    split_store,
    /// A store through a staged panel.
    staged_store,
    /// The share of an epilogue's time that is left where a whole tile is staged at once.
    whole_tile,
    /// A store through an interleaved panel.
    interleaved_store,
    /// More for that, over the bytes of a segment.
    interleaved_segment,
    /// For each instruction that a warp spends on one element.
    store_instruction,
    /// For each line that those touch.
    store_line,
    /// For each instruction of arithmetic beyond the first few.
    result_work,
    /// For each instruction in a loop.
    loop_work,

    // Chains.
    /// The turns that a stretch on wgmma counts as longer than it is.
    chain_narrow,
    /// The share of the lesser of folding and multiplying that one group would not hide, if groups take turns.
    chain_turns,
    /// The same if they do not.
    chain_free,
    /// The waits in each stretch.
    chain_stretch,
    /// The start and the epilogue of a tile.
    chain_tile,
    /// More for a tile that has a block to itself.
    chain_block,

    // The point schedule.
    /// The cycles in a microsecond.
    point_clock,
    /// The time of its bytes, over that at the card's bandwidth.
    point_traffic,
    /// The warp instructions that a multiprocessor issues in a cycle, in practice.
    issue_rate,
    /// A load from memory, under load.
    load_latency,
    /// The least between the starts of two blocks.
    block_interval,
    /// The instructions with which a thread starts.
    thread_start,
    /// Those that place one coordinate.
    coordinate,
    /// The share of that for each point, in a tile that runs across the coordinates.
    flat_coordinate,
    /// The instructions with which a step starts.
    step_start,
    /// Those of one exchange within a team.
    exchange,
    /// The cycles of an instruction, for a warp that is alone.
    lone_instruction,
    /// A pass through the L1 cache.
    l1_pass,
    /// A sector that is stored.
    point_sector,
    /// A line that is stored to.
    point_line,
    /// A sector that is loaded from a tensor too large for the L1 cache.
    l1_miss,
    /// The share of a thread's time for which the card is only partly busy, at its start and end.
    ramp,
    /// The registers of loaded values that would double a kernel's time.
    held_registers,
    /// The points of a tile that would.
    held_points,
}
