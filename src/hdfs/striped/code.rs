//! Hadoop's erasure codes. In each, a block is a weighted sum of the data blocks, byte by byte.

use super::field::{Factor, invert, multiply};

pub struct Code {
    /// For each block of a group, data first, the weights of the data blocks.
    rows: Vec<Vec<u8>>,
}

impl Code {
    /// `None` for a codec that Hadoop does not ship.
    pub fn new(codec: &str, data: usize, parity: usize) -> Option<Code> {
        let weight: &dyn Fn(usize, usize) -> u8 = match codec.to_ascii_lowercase().as_str() {
            "rs" => &|row, column| invert(((data + row) ^ column) as u8),
            "rs-legacy" => &|row, column| legacy_remainder(parity, column)[row],
            "xor" if parity == 1 => &|_, _| 1,
            _ => return None,
        };
        let entry = |row: usize, column: usize| match row.checked_sub(data) {
            Some(parity_row) => weight(parity_row, column),
            None => u8::from(row == column),
        };
        let row = |row| (0..data).map(|column| entry(row, column)).collect();
        let rows = (0..data + parity).map(row).collect();
        Some(Code { rows })
    }

    /// What the data block `column` counts for in the block `row`.
    pub fn weight(&self, row: usize, column: usize) -> Factor {
        Factor::new(self.rows[row][column])
    }

    /// The weights with which the blocks `sources` add up to the block `wanted`.
    /// Any different ones will do, as many as there are data blocks.
    pub fn recipe(&self, sources: &[usize], wanted: usize) -> Option<Vec<Factor>> {
        // One equation for each data block, solved by Gauss-Jordan elimination.
        let equation = |column: usize| -> Vec<u8> {
            let blocks = sources.iter().chain([&wanted]);
            blocks.map(|&block| self.rows[block][column]).collect()
        };
        let mut system: Vec<_> = (0..self.rows[wanted].len()).map(equation).collect();
        if sources.len() != system.len() {
            return None;
        }
        for step in 0..system.len() {
            let pivot = (step..system.len()).find(|&row| system[row][step] != 0)?;
            system.swap(step, pivot);
            let scale = invert(system[step][step]);
            let pivot: Vec<_> = system[step].iter().map(|&x| multiply(x, scale)).collect();
            for row in &mut system {
                Factor::new(row[step]).add_product(&pivot, row);
            }
            system[step] = pivot;
        }
        let solution = system.iter().map(|row| Factor::new(row[sources.len()]));
        Some(solution.collect())
    }
}

/// x^(parity + column) modulo (x + 1)(x + 2)(x + 4)..., lowest term first.
fn legacy_remainder(parity: usize, column: usize) -> Vec<u8> {
    let times_x = |polynomial: &[u8]| [&[0], polynomial].concat();
    let (mut generator, mut root) = (vec![1], 1);
    for _ in 0..parity {
        let mut product = times_x(&generator);
        Factor::new(root).add_product(&generator, &mut product);
        (generator, root) = (product, multiply(root, 2));
    }
    let mut remainder = generator[..parity].to_vec();
    for _ in 0..column {
        remainder = times_x(&remainder);
        Factor::new(remainder[parity]).add_product(&generator, &mut remainder);
        remainder.truncate(parity);
    }
    remainder
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(parts: impl Iterator<Item = (Factor, Vec<u8>)>) -> Vec<u8> {
        let mut sum = vec![0; 4];
        parts.for_each(|(factor, part)| factor.add_product(&part, &mut sum));
        sum
    }

    #[test]
    fn any_blocks_as_many_as_the_data_rebuild_a_lost_one() {
        let shapes = [("rs", 3, 2), ("rs", 6, 3), ("rs", 10, 4)];
        let others = [("rs-legacy", 6, 3), ("XOR", 2, 1)];
        let mut random = fastrand::Rng::with_seed(1);
        for (codec, data, parity) in shapes.into_iter().chain(others) {
            let code = Code::new(codec, data, parity).unwrap();
            let cells: Vec<_> = (0..data).map(|_| random.u32(..).to_be_bytes()).collect();
            let block = |row| sum((0..data).map(|i| (code.weight(row, i), cells[i].to_vec())));
            let blocks: Vec<_> = (0..data + parity).map(block).collect();
            for set in (0..1u32 << blocks.len()).filter(|set| set.count_ones() == data as u32) {
                let (sources, lost): (Vec<_>, Vec<_>) =
                    (0..blocks.len()).partition(|index| set >> index & 1 == 1);
                let recipe = code.recipe(&sources, lost[0]).unwrap();
                let parts = sources.iter().map(|&index| blocks[index].clone());
                assert_eq!(sum(recipe.into_iter().zip(parts)), blocks[lost[0]]);
            }
        }
    }

    /// The end-to-end tests have too few DataNodes for this policy.
    #[test]
    fn the_widest_policy_has_the_parity_of_hadoops_encoder() {
        let code = Code::new("rs", 10, 4).unwrap();
        let parity = |row| sum((0..10).map(|i| (code.weight(row, i), vec![b'0' + i as u8])))[0];
        assert_eq!([10, 11, 12, 13].map(parity), [239, 188, 17, 216]);
    }

    #[test]
    fn too_few_or_repeated_sources_have_no_recipe() {
        let code = Code::new("rs", 3, 2).unwrap();
        assert!(code.recipe(&[1, 2], 0).is_none() && code.recipe(&[1, 3, 3], 0).is_none());
    }
}
