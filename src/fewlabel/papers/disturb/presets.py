"""DisturbLabel's networks, its settings for each data set, and the errors that it reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from fewlabel.errors import FewlabelError, format_list
from fewlabel.papers.disturb.training import DisturbSettings

MNIST_LENET = "[C5(S1P0)@32-MP2(S2)]-[C5(S1P0)@64-MP2(S2)]-FC512-D0.5"
LENET = "[C5(S1P2)@32-MP3(S2)]-[C5(S1P2)@32-MP3(S2)]-[C5(S1P2)@64-MP3(S2)]-FC64-D0.5"
BIGNET = (
    "[C5(S1P2)@128-MP3(S2)-LRN]-[C3(S1P1)@128-D0.7-C3(S1P1)@256-MP3(S2)-LRN]-D0.6-"
    "[C3(S1P1)@512]-D0.5-[C3(S1P1)@1024-MPS(S1)-LRN]-D0.4"
)
ALEXNET = (
    "[C11(S4P0)@96-LRN-MP3(S2)]-[C5(S1P2)@256-LRN-MP3(S2)]-"
    "[C3(S1P1)@384-C3(S1P1)@384-C3(S1P1)@256-MP3(S2)]-FC4096-D0.5-FC4096-D0.5"
)

_CIFAR100_GROUPS = (
    "beaver dolphin otter seal whale",
    "aquarium_fish flatfish ray shark trout",
    "orchid poppy rose sunflower tulip",
    "bottle bowl can cup plate",
    "apple mushroom orange pear sweet_pepper",
    "clock keyboard lamp telephone television",
    "bed chair couch table wardrobe",
    "bee beetle butterfly caterpillar cockroach",
    "bear leopard lion tiger wolf",
    "bridge castle house road skyscraper",
    "cloud forest mountain plain sea",
    "camel cattle chimpanzee elephant kangaroo",
    "fox porcupine possum raccoon skunk",
    "crab lobster snail spider worm",
    "baby boy girl man woman",
    "crocodile dinosaur lizard snake turtle",
    "hamster mouse rabbit shrew squirrel",
    "maple_tree oak_tree palm_tree pine_tree willow_tree",
    "bicycle bus motorcycle pickup_truck train",
    "lawn_mower rocket streetcar tank tractor",
)


@dataclass(frozen=True, kw_only=True)
class Preset:
    """One data set's settings. `paper` has its errors by (network, regulariser, augmented)."""

    network: str
    alpha: float
    first_layer: str = "Std"
    crop: int = 24
    flips: bool = False
    grouped: bool = False
    top_five: Mapping[str, float] = field(default_factory=dict)  # the paper's, by regulariser
    paper: Mapping[tuple[str, str, bool], float] = field(default_factory=dict)

    def build_settings(self, network: str | None = None) -> DisturbSettings:
        """Build settings with no regulariser or augmentation. `network` may be `bignet`."""
        layers = BIGNET if network == "bignet" else network or self.network
        settings = DisturbSettings(network=f"{self.first_layer}-{layers}", dropout=False)
        if layers == BIGNET:
            return replace(settings, epochs=(200, 100, 100, 100), rate=1e-2)
        if layers == ALEXNET:
            return replace(settings, epochs=(20, 20, 20, 20, 10), rate=1e-2, batch=256)
        return settings


MNIST = Preset(
    network=MNIST_LENET,
    alpha=0.2,
    paper={
        (MNIST_LENET, "none", False): 0.0086,
        (MNIST_LENET, "Dropout", False): 0.0068,
        (MNIST_LENET, "DisturbLabel", False): 0.0066,
        (MNIST_LENET, "both", False): 0.0063,
        ("bignet", "both", False): 0.0033,
        ("bignet", "both", True): 0.0028,
    },
)
SVHN = Preset(network=LENET, alpha=0.2, first_layer="LCN", paper={("bignet", "both", True): 0.0202})
CIFAR10 = Preset(
    network=LENET,
    alpha=0.1,
    flips=True,
    paper={("bignet", "Dropout", True): 0.0708, ("bignet", "both", True): 0.0698},
)
CIFAR100 = Preset(network=LENET, alpha=0.1, flips=True, grouped=True)
IMAGENET = Preset(
    network=ALEXNET,
    alpha=0.1,
    crop=227,
    flips=True,
    top_five={"Dropout": 0.199, "both": 0.197},
    paper={(ALEXNET, "Dropout", True): 0.431, (ALEXNET, "both", True): 0.428},
)


def look_up_superclasses(classes: Sequence[str]) -> list[int]:
    """Return the official CIFAR-100 superclass of each of these fine classes."""
    group_of = {
        name: group for group, names in enumerate(_CIFAR100_GROUPS) for name in names.split()
    }
    if not classes or not set(classes) <= set(group_of):
        raise FewlabelError(
            "This experiment groups CIFAR-100's classes by their names, "
            f"but those of DATA are {format_list(classes) or 'not named'}."
        )
    return [group_of[name] for name in classes]
