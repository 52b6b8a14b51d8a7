from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="ocl-jax",
    version="0.3.0",
    description="Online continual learning in JAX: ACM, its baselines, and what each costs",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11",
    packages=find_packages(include=["ocl_jax*", "data_pipelines*"]),
    package_data={
        "ocl_jax": ["py.typed", "report/*.html", "server/page/*"],
        "data_pipelines": ["py.typed"],
    },
    entry_points={"console_scripts": ["ocl-jax = ocl_jax.cli.main:main"]},
    # The GitHub workflow tests these floors.
    install_requires=[
        "absl-py>=2.1",
        "chardet>=7.8",
        "faiss-cpu>=1.15.1",  # the first that builds the same HNSW graph with any threads
        "flax>=0.12.8",
        "fsspec>=2026.6",  # the first whose threads share one client
        "h5py>=3.11",
        "huggingface-hub>=1.2.1",
        "importlib-resources>=6.4",  # TFDS imports it without declaring it
        "jax>=0.10.2",
        "jinja2>=3.1.4",
        "joblib>=1.4.2",
        "matplotlib>=3.9",
        "ml-collections>=1.0",
        "ml-dtypes>=0.5",
        "numpy>=2.2.5",
        "optax>=0.2.6",
        "orbax-checkpoint>=0.12.13",
        "pillow>=11.3",  # the first whose wheels read AVIF
        "pyarrow>=21",
        "python-dateutil>=2.9",
        "requests>=2.33",  # TFDS imports it, and earlier ones warn about our chardet
        "safetensors>=0.4.5",
        "scikit-learn>=1.6",  # the first with public estimator tags and `validate_data`
        "scipy>=1.14.1",
        "tabulate>=0.9",
        "tensorflow-datasets>=4.9.10,<4.10",  # the builders use its protected methods
        "threadpoolctl>=3.5",
        "tqdm>=4.66.3",
    ],
    extras_require={
        "arf": ["river>=0.27"],  # earlier ones grow other trees from the same seed
        "emt": ["vowpalwabbit>=9.11.2"],
        "gcs": ["gcsfs>=2026.6"],
        "heic": ["pillow-heif>=1.0"],
        "hf": ["datasets>=5.0.1"],
        "river": ["river>=0.27"],
        "s3": ["s3fs>=2026.6"],
        "serve": [
            "fastapi>=0.115",
            "fastapi-offline>=1.7.3",
            "prometheus-client>=0.21",
            "python-multipart>=0.0.18",
            "starlette>=1.6",  # the first that limits a request's body
            "uvicorn>=0.30",
        ],
        "tensorboard": ["tensorboardX>=2.6.4"],
        "video": ["av>=14.1"],  # the first that tells a frame's rotation
        "dev": [
            "flask>=3",  # with flask-cors, what moto's S3 server needs
            "flask-cors>=5",
            "hypothesis>=6.130",
            "mkdocs>=1.6.1",
            "mkdocs-material>=9.7",
            "mkdocstrings-python>=2",
            "mlxtend>=0.23.4",
            "moto[s3]>=5.1",
            "mypy>=2.5",
            "pytest>=8.3",
            "pytest-xdist>=3.6.1",
            "ruff>=0.17",
            "selenium>=4.30",
            "types-python-dateutil>=2.9",
            "types-requests>=2.32",
            "types-tabulate>=0.9",
            "types-tqdm>=4.67",
        ],
        "benchmarks": [
            "hnswlib>=0.8",
            "mlxtend>=0.23.4",
            "onnx>=1.17",
            "onnxruntime>=1.20",
            "torch==2.13.0",
            "transformers>=5",
        ],
    },
)
