// September 2024. RCCL has renamed these since.
static_assert(ncclFp8E4M3 != ncclFp8E5M2, "two kinds of 8-bit float");
