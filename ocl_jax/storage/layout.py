"""The name of every file in a work directory. docs/formats.md says what each one holds."""

CHECKPOINTS = "checkpoints"
LOCK = "writer.lock"
ERASURES = "erasures"  # grows before rows are zeroed, which tells this machine's readers
SETUP = "config.json"
EMBEDDER = "embedder.npz"
ADAPTER = "adapter.safetensors"
MEMORY = "memory"  # the learner's own folder

SUMMARY = "summary.json"
METRICS = "metrics.jsonl"
SKIPPED = "skipped.csv"
SKIPPED_IN_LEARN = "skipped_in_learn.csv"
TENSORBOARD = "tensorboard"

RECORDS = "records"
STREAM = f"{RECORDS}/stream.bin"
TIMES = f"{RECORDS}/times.bin"
GIVEN_LABELS = f"{RECORDS}/given_labels.bin"
TEST = f"{RECORDS}/test.npz"
IMAGE_INDEX = f"{RECORDS}/images.npz"
MISTAKES = f"{RECORDS}/mistakes.json"
PICTURES = f"{RECORDS}/pictures"
ADAPTING = f"{RECORDS}/adapting"  # the state of `adapt`, until its classifier is made
LOST = f"{RECORDS}/lost"

REPORT = "report.html"
REPORT_RESULTS = "report.csv"
REPORT_RUNS = "report_runs.csv"
REPORT_CLASSES = "report_classes.csv"
REPORT_LATEX = "report_tables.tex"
REPORT_MARKDOWN = "report_tables.md"
REPORT_FIGURES = "report_figures"
REPORT_FILES = (
    REPORT,
    REPORT_RESULTS,
    REPORT_RUNS,
    REPORT_CLASSES,
    REPORT_LATEX,
    REPORT_MARKDOWN,
    REPORT_FIGURES,
)

# What people read. An object store also holds these under their own names.
RESULTS = (*REPORT_FILES, SUMMARY, TENSORBOARD)
# Anything else in the folder, such as a run of a comparison, is not this directory's own.
TOP_LEVEL = (
    CHECKPOINTS,
    MEMORY,
    RECORDS,
    SETUP,
    EMBEDDER,
    ADAPTER,
    METRICS,
    SKIPPED,
    SKIPPED_IN_LEARN,
    *RESULTS,
)
APPEND_ONLY = (f"{MEMORY}/vectors.bin", f"{MEMORY}/records.bin", f"{RECORDS}/*.bin", METRICS)

# Marks an erased image in IMAGE_INDEX. A hash of 0 would mark it broken, and move later rows.
ERASED_HASH = 1
