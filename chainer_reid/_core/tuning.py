"""Every size that trades speed against memory. None of them changes a result."""

# Both back ends

#: Counters (one for each match) that a batch of queries may hold.
BATCH_COUNTERS = 1 << 20

#: If one identity has more than this fraction of the gallery (at least a half), and its queries
#: more than this many matches, their matches are counted between their non-matches.
DOMINANT_IDENTITY_FRACTION = 0.6
MIN_EXCHANGED_MATCHES = 1 << 14

#: Elements that one step of a chunked pass reads or converts.
CHUNK_ELEMENTS = 1 << 20

#: Seconds before a progress bar appears.
PROGRESS_DELAY = 1.5

#: Half the width of a threshold's first bracket, in standard errors of its sample.
BRACKET_SIGMAS = 4.0

#: Elements in a block of queries that is sent to all MPI processes.
MAX_ALLGATHER_ELEMENTS = 1 << 23

# CPU

#: A tile's queries and gallery items: enough for BLAS to reach its peak, and few enough for the
#: tile to stay in cache.
TILE_ROWS = 516
TILE_COLUMNS = 1024

#: One task takes a block of queries through the gallery, and prepares the gallery again. Below
#: the minimum, the threads divide the gallery instead.
MAX_QUERY_BLOCK_ROWS = 2048
MIN_QUERY_BLOCK_ROWS = 256

#: Up to this many queries, or multiply-adds, exact distances cost less than screening.
MAX_UNSCREENED_QUERIES = 3
MAX_UNSCREENED_COST = 1 << 19

#: Integer screening pays for its quantization from this many dimensions, queries in a block, and
#: multiply-adds on.
MIN_INTEGER_DIMENSIONS = 96
MIN_INTEGER_QUERIES = 192
MIN_INTEGER_COST = 1 << 31

#: The time of the int8 and the int16 product, relative to float32.
VNNI_COSTS = 0.27, 0.52
AVX2_COSTS = 0.5, 0.68

#: An ambiguous pair costs this many multiply-adds of the float32 product for each dimension, and
#: this many more.
EXACT_COST = 10
EXACT_OVERHEAD = 1500

#: A thread is worth starting for this many multiply-adds of a matrix product.
MIN_TASK_COST = 1 << 26

#: In that unit: reading a tile entry or a gallery coordinate; listing and sorting a match.
READ_COST = 32
MATCH_COST = 8192

#: If more of a batch's distances need exact recomputation, a float64 product is cheaper.
MAX_RECOMPUTED_FRACTION = 1 / 16

#: Rows in a block of a batch's product with itself.
GRAM_BLOCK_ROWS = 256

#: An input that the kernels cannot read in place is converted whole up to this many elements,
#: and block by block beyond.
MAX_CONVERTED_ELEMENTS = 1 << 24

#: Gallery rows that are sampled to choose a center and a scale.
SAMPLE_ROWS = 32

#: The longest list that an insertion sort orders faster than a call to NumPy.
MAX_INSERTION_SORT_LENGTH = 128

#: Candidates that a search holds, for each neighbor, before it computes exact distances.
PENDING_CANDIDATES_PER_NEIGHBOR = 2

# CUDA

#: Entries in a tile, and coordinates in a block of the gallery. Kernel launches set the size.
DEVICE_TILE_ENTRIES = 1 << 27
DEVICE_BLOCK_ELEMENTS = 1 << 27

#: A tile is this wide, unless it has so few rows that more columns fit.
DEVICE_TILE_COLUMNS = 1 << 17

#: The largest fraction of a GPU's free memory for one buffer: a tile, a block or an input's copy.
MAX_DEVICE_BUFFER_FRACTION = 1 / 12

#: Thread blocks that occupy a GPU. With fewer queries, a search divides the gallery too.
MIN_GRID_BLOCKS = 1024
