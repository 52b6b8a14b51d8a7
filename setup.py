from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="ocl-jax",
    version="0.1.0",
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
    install_requires=[
        "absl-py",
        "chardet>=7.8",
        "faiss-cpu>=1.16.1",  # the first with a deterministic parallel HNSW build
        "flax>=0.12",
        "fsspec>=2024.12",  # the first that can create an object only if it is absent
        "h5py",
        "huggingface-hub",
        "importlib-resources",  # TFDS imports it without declaring it
        "jax>=0.10.2",
        "jinja2",
        "joblib",
        "matplotlib",
        "ml-collections",
        "ml-dtypes",
        "numpy>=2",
        "optax",
        "orbax-checkpoint>=0.12.13",
        "pillow",
        "pyarrow",
        "python-dateutil",
        "safetensors",
        "scikit-learn",
        "scipy",
        "tensorflow-datasets>=4.9.10,<4.10",  # the builders use its protected methods
        "threadpoolctl",
        "tqdm",
    ],
    extras_require={
        "arf": ["river"],
        "emt": ["vowpalwabbit"],
        "gcs": ["gcsfs>=2024.12"],
        "heic": ["pillow-heif"],
        "hf": ["datasets"],
        "river": ["river"],
        "s3": ["s3fs>=2024.12"],
        "serve": ["fastapi", "fastapi-offline", "prometheus-client", "python-multipart", "uvicorn"],
        "tensorboard": ["tensorboardX"],
        "video": ["av>=14.1"],  # the first that tells a frame's rotation
        "dev": [
            "flask",  # with flask-cors, what moto's S3 server needs
            "flask-cors",
            "hypothesis",
            "mlxtend",
            "moto[s3]>=5.1",
            "mypy",
            "pytest",
            "pytest-xdist",
            "requests",
            "ruff",
            "selenium",
            "types-python-dateutil",
            "types-requests",
            "types-tqdm",
        ],
        "benchmarks": [
            "hnswlib",
            "mlxtend",
            "onnx",
            "onnxruntime",
            "torch==2.13.0",
            "transformers",
        ],
    },
)
