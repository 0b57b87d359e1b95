"""The sixteen sentiment domains of Liu, Qiu and Huang 2017: fourteen of Amazon reviews, and two of films."""

from mtl_jax.config import TaskConfig
from mtl_jax.data.files.text import UTF8_WITH_WINDOWS_BYTES
from mtl_jax.data.public.locate import github_file
from mtl_jax.data.public.sets import PublicSet, View

_MIRROR = "ccsasuke/man/b57b4c14340db1ca7bffb5d9737b7c2601dc8df2/data/fdu-mtl"
# By the files' stem: the SHA-256 of the training and the test file.
_CHECKSUMS = {
    "apparel": (
        "589702d71eded8ca23907acf6e434f203c8c6feb09737106f77f03707641ffc3",
        "8e591ec14fa0e3d26837b9a40c99d3a93b49f47e7a3fbe4d0afe1b4e1dd45439",
    ),
    "baby": (
        "0d884186f3aef0e12dafac0a875887fe631de0df992b15158ab177763882bf57",
        "8763bb4b8bbf83b93b6aab03706719fc742fb7d89830a6bd95ea1c2490ea58f7",
    ),
    "books": (
        "40c4c5971165b9e0a509a60472c3bf06c8e1430d4944833141eb3c34d986b65e",
        "b451ac03e48b599bf35dd1a450158389e1ac9018950e95c631053ac14a5b10ad",
    ),
    "camera_photo": (
        "425bf93c303b2f38d2f53649508ea9e55d0114679ecb00fda5c2c15ebbe9e708",
        "3fdea0837d6c41f04720dce8d2e690bbdeb5019ecac749f8f38472ac1dcfa439",
    ),
    "dvd": (
        "47334240d9cef76ac5f15a10f9082c3d2c6e7f9a9bb0478a3800ede2a0300771",
        "762e6e030892375eda4f211be58624a3bb6a07c966901c79b803837d21fca4b5",
    ),
    "electronics": (
        "bb2f28c4a20e3d075dd71ff049970bd445f4d47bcc8404a68eb03850413a8da7",
        "a4d2e7d2a5b8b501a6611e45e1b241aa0d601388b79265cfc94c203cb52f8b8c",
    ),
    "health_personal_care": (
        "384f1ec3d76a2f755844cac4bd7725b86bc79910dae60fc33f133e380f827b4a",
        "07f289177da7ebe71f1ac2ee3d5a25f190913e2a11116f0fb55862e01b60a331",
    ),
    "imdb": (
        "16dd91ee7aebde130cfeb4d1c58bfe221ad87f1862fdb8ae694693eec3432caa",
        "dc708b7338157a6be56a1ded26abd97f82284d0e736876a6b833ad59e8a2cd53",
    ),
    "kitchen_housewares": (
        "df5c9e8473b084a6b252dfbb5e074adcaacb9638a882fee3f20d62d747f45d6f",
        "86bcc015f7cfa773880951830ac6161dc2b8717e8a69773ca11a5bd6529b2020",
    ),
    "magazines": (
        "d4805a9f094c1c7befa64bc42ea846261b1290a2fd120c46f45c9e89faf782ae",
        "620ecd0ccd7b7f73483b8cdcef5ca07dff92e2d57c9cf4b6e9f7d669a681f6c3",
    ),
    "MR": (
        "a6f222085a50061dd560c3beafc968679abae74683e3d18a66b619c5e2d178dc",
        "82ec2a6d570978d173240dfd655c25e151761d7d0ace365725745a361e6fabea",
    ),
    "music": (
        "f0b41243475c16391a02e91d87710ed87d68927d4d77f526a3d2369a98ac572e",
        "54a157c56930b9e587b6b955fe4b2e3258d2f70d0d58ccbbf40a4bfd846ee204",
    ),
    "software": (
        "a050cb3ea22b94b21ce70acff3a23eabd1f39307bd862d6c0cc23170eb4830f4",
        "3b92617a5b3ad618b7aaab98546d49c2a69f46dedbceb4ec14dee1cbb4ff02d3",
    ),
    "sports_outdoors": (
        "062ac0e2fb04a81c1f06f15b219634810a323a2ee187750e2f479030ebad0326",
        "77394d7c91fbc69cc16bfaf79f1f945999fe2d8e0fc536f1f79d17089e611f49",
    ),
    "toys_games": (
        "bb8404d3b48ab02bca2a75bb1e245297aac36b8143a81549f6485b4c2d24dd10",
        "6ee304a53f25697ee96bcb60fe07cc36d282ef343c3e0f8ae09df669ec39b116",
    ),
    "video": (
        "2867b3e5fffc44132aa61ff49dd608eeacc503b2c9c2133680f0cb4a7a258f3e",
        "8de7a49ee3001409c9049b1f52949d78c7875cb92e031b43f5cef681dfd341e4",
    ),
}
# Of the files of unlabelled reviews, for the six domains of Li et al.
_UNLABELLED = {
    "apparel": "7dc0cf126e07552b41d2574627a3a6d0d9c3f958a368fe5e41d8cd353b0f4a3f",
    "baby": "f4f2be61dddc8165ba40d9fc90d51a21c0c9d1f4b6eaa20c93fd3f9d9a8c95e2",
    "books": "5121a335a736523b5bd0dc47e05da2b085bf6f42aec2ca20ba7142d620241563",
    "dvd": "5673c05efcefbf5d38a1ca7e1110cbf58a95e1b02a7a0c729c46f2ba21f223bf",
    "electronics": "da24efbec0053b8b8383e530dab3e4a358e75ae2e65d09624c6843bad30f69a8",
    "kitchen_housewares": "6255b3597385952d45920ce4451291a246ecd997ef75d964ff56fff9e31ad9e7",
}
_READING = TaskConfig(
    format="tsv",
    encoding=UTF8_WITH_WINDOWS_BYTES,
    quoting=False,
    header=False,
    label="1",
    text="2",
    kind="classification",
)


def _domain(stem: str) -> PublicSet:
    files = {}
    for split, sha256 in zip(("train", "test"), _CHECKSUMS[stem], strict=True):
        files[split] = github_file("fudan_mtl", _MIRROR, f"{stem}.task.{split}", sha256)
    checksum = _UNLABELLED.get(stem)
    return PublicSet(
        name=f"amazon/{stem.partition('_')[0].lower()}",
        credit='Liu, Qiu and Huang 2017, "Adversarial Multi-task Learning for Text Classification".',
        files=files,
        views={"label": View("classification", ("accuracy",), _READING)},
        dev_rows=200,
        unlabelled=github_file("fudan_mtl", _MIRROR, f"{stem}.task.unlabel", checksum) if checksum else None,
    )


DOMAINS = {stem.lower(): _domain(stem) for stem in _CHECKSUMS}
